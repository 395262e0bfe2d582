"""Write new secrets for docker-compose.yaml to `.env`, or to the path given. Those that are there already stay."""

import base64
import secrets
import sys
from pathlib import Path

_LENGTHS = {
    "ADMIN_PASSWORD": 12,
    "POSTGRES_PASSWORD": 24,
    "REDIS_PASSWORD": 24,
    "S3_ACCESS_KEY": 10,
    "S3_SECRET_KEY": 20,
    "API_SECRET_KEY": 32,
    "JWT_SECRET": 48,
}


def main(path: Path) -> None:
    # Hex, so that none needs quoting in a URL or in JSON.
    values = {name: secrets.token_hex(length) for name, length in _LENGTHS.items()}
    values["FERNET_KEY"] = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    path.touch(0o600)
    lines = path.read_text().splitlines()
    present = {line.partition("=")[0].strip() for line in lines}
    lines += [f"{name}={value}" for name, value in values.items() if name not in present]
    path.write_text("\n".join(lines) + "\n")
    print(f"The secrets are in {path}. Log in as admin, with its ADMIN_PASSWORD.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / ".env")
