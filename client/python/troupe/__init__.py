"""Runs and trains TensorFlow graphs on one machine or many, without TensorFlow.

For example:

    with troupe.Session("model", cluster="local://2") as session:
        outputs = session.signature("serving_default")(x=x)
"""

from troupe._callable import Callable, Signature, SignatureSpec, TensorSpec
from troupe._cluster import Cluster, ClusterStatus, WorkerStatus
from troupe._error import Error
from troupe._job import Job, Source, Step
from troupe._job_result import History, JobResult, Trial
from troupe._native import CancellationToken, version
from troupe._session import Gradients, PartialRun, Session
from troupe.jobs import JobInfo, Jobs

__version__ = version

__all__ = [
    "Callable",
    "CancellationToken",
    "Cluster",
    "ClusterStatus",
    "Error",
    "Gradients",
    "History",
    "Job",
    "JobInfo",
    "JobResult",
    "Jobs",
    "PartialRun",
    "Session",
    "Signature",
    "SignatureSpec",
    "Source",
    "Step",
    "TensorSpec",
    "Trial",
    "WorkerStatus",
]
