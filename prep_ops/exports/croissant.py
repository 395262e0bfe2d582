"""Croissant metadata for a Parquet export: a record set for each split."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from prep_ops.exports.job import ExportJob
from prep_ops.store.base import file_sha256

_TERMS = (
    "annotation arrayShape citeAs column containedIn equivalentProperty extract field fileObject fileProperty fileSet "
    "format includes excludes isArray isLiveDataset jsonPath key md5 parentField path readLines recordSet references "
    "regex repeated replace samplingRate sdVersion separator source subField transform unArchive value"
)
# These name vocabularies, and are never fetched.
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{name: {"@id": f"cr:{name}", "@type": "@json"} for name in ("data", "examples")},
    **{name: f"cr:{name}" for name in _TERMS.split()},
}
_TYPES = {"string": "sc:Text", "int64": "sc:Integer", "double": "sc:Float", "float": "sc:Float", "bool": "sc:Boolean"}
_TYPES |= {"date32[day]": "sc:Date", "timestamp[us]": "sc:Date"}
_PARQUET = "application/x-parquet"


def croissant(job: ExportJob, target: Path, schema: pa.Schema) -> str:
    """`target` already holds the Parquet files."""
    name, manifest = job.contents.corpus.name, job.contents.manifest
    files = [
        {
            "@type": "cr:FileObject",
            "@id": path.name,
            "contentUrl": f"data/{path.name}",
            "contentSize": f"{path.stat().st_size} B",
            "encodingFormat": _PARQUET,
            "sha256": file_sha256(path),
        }
        for path in sorted(target.glob("data/*.parquet"))
    ]
    sets = [
        {
            "@type": "cr:FileSet",
            "@id": f"{split}-files",
            "encodingFormat": _PARQUET,
            "includes": f"data/{split}-*.parquet",
        }
        for split in job.splits
    ]
    licence = manifest.outputs.license or manifest.traits.license
    document = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.1",
        "name": name,
        "description": manifest.outputs.description or f"The corpus {name}, as of {manifest.date}.",
        **({"license": licence} if licence else {}),
        "url": job.settings.out if "://" in job.settings.out else ".",
        "version": f"1.0.0+{manifest.id}",
        "identifier": manifest.content_digest,
        "datePublished": manifest.date,
        "distribution": files + sets,
        "recordSet": [
            {"@type": "cr:RecordSet", "@id": split, "name": split, "field": list(_fields(schema, split))}
            for split in job.splits
        ],
    }
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _fields(schema: pa.Schema, split: str) -> Iterator[dict[str, Any]]:
    def field(name: str, kind: pa.DataType | None, column: str, inside: str | None = None) -> dict[str, Any]:
        is_list = kind is not None and pa.types.is_list(kind)
        data_type = _TYPES.get(str(kind.value_type if is_list else kind), "sc:Text") if kind else "sc:ImageObject"
        source = {"fileSet": {"@id": f"{split}-files"}, "extract": {"column": column}}
        return {
            "@type": "cr:Field",
            "@id": f"{split}/{quote(name)}",
            "dataType": data_type,
            **({"isArray": True, "arrayShape": "-1"} if is_list else {}),
            "source": source | ({"transform": {"jsonPath": inside}} if inside else {}),
        }

    for column in schema:
        if column.name == "image":
            yield field("image", None, "image", "bytes")
        elif pa.types.is_struct(column.type):
            yield from (field(f"{column.name}.{each.name}", each.type, column.name, each.name) for each in column.type)
        else:
            yield field(column.name, column.type, column.name)
