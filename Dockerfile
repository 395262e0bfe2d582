FROM apache/airflow:slim-3.3.2-python3.11

# A new volume takes the owner of the folder that it covers.
USER root
RUN install -d -o airflow -g root -m 775 /opt/prep-ops/logs /opt/prep-ops/login
USER airflow

COPY --chown=airflow:root requirements.txt requirements-dev.txt pyproject.toml README.md /tmp/source/
COPY --chown=airflow:root prep_ops /tmp/source/prep_ops
# As a constraint, requirements-dev.txt only pins the providers: it installs no torch and no test tool.
RUN pip install --no-cache-dir -r /tmp/source/requirements.txt -c /tmp/source/requirements-dev.txt \
        "/tmp/source[amazon,celery]"
