"""One operator for each step. All take the arguments of `StepOperator`.

Start with `steps.py`. `base.py` hands each step to a child process.
"""

from prep_ops.airflow.operators.steps import (
    BuildLmdbOperator,
    CollectGarbageOperator,
    ComputeValuesOperator,
    ConvertToBytesOperator,
    DownloadSubsetOperator,
    ExportReleaseOperator,
    FindMissingValuesOperator,
    PlanCorpusOperator,
    PlanDownloadsOperator,
    PublishReleaseOperator,
    SelectRowsOperator,
    ShardToDiskOperator,
    ValidateCountsOperator,
    VerifyReleaseOperator,
)

__all__ = [
    "BuildLmdbOperator",
    "CollectGarbageOperator",
    "ComputeValuesOperator",
    "ConvertToBytesOperator",
    "DownloadSubsetOperator",
    "ExportReleaseOperator",
    "FindMissingValuesOperator",
    "PlanCorpusOperator",
    "PlanDownloadsOperator",
    "PublishReleaseOperator",
    "SelectRowsOperator",
    "ShardToDiskOperator",
    "ValidateCountsOperator",
    "VerifyReleaseOperator",
]
