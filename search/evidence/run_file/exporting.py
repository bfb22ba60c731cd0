"""Writes a run file. It holds no key, no address, no claim token and no host name."""

import json
import lzma
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils.text import slugify

from search.evidence.batches import ids_of, in_batches
from search.evidence.run_file import records
from search.models import (
    Admission,
    Approval,
    BenchmarkResult,
    Branch,
    Comment,
    Exchange,
    Idea,
    Kernel,
    Round,
    Run,
)


@dataclass(frozen=True)
class _Snapshot:
    """The tree as it stood at one moment, and the ids of the long rows, which are read as they are sent."""

    records: list[records.Record]
    ids: dict[str, list[int]]


def run_file_name(run: Run) -> str:
    return f"{slugify(run.name)[:60] or 'run'}-{run.uid.hex[:8]}{records.SUFFIX}"


def export_run(run: Run) -> Iterator[bytes]:
    """xz rather than gzip, since prompts repeat each other over far more than gzip's 32 KiB."""
    compressor = lzma.LZMACompressor()
    for line in _lines(_snapshot(run.pk)):
        text = json.dumps(line, ensure_ascii=False, separators=(",", ":"))
        if chunk := compressor.compress(text.encode() + b"\n"):
            yield chunk
    yield compressor.flush()


def _lines(snapshot: _Snapshot) -> Iterator[dict[str, Any]]:
    numbers = {kind: {pk: number for number, pk in enumerate(ids)} for kind, ids in snapshot.ids.items()}
    yield {"format": records.FORMAT, "version": records.VERSION}
    for record in _records(snapshot):
        line: dict[str, Any] = {"type": record.TYPE} | record.model_dump(mode="json")
        for field, kind in record.REFERS_TO.items():
            value = line[field]
            line[field] = (
                [numbers[kind][pk] for pk in value] if type(value) is list else numbers[kind].get(value)
            )
        yield line
    yield {"type": "end"}


def _records(snapshot: _Snapshot) -> Iterator[records.Record]:
    yield from snapshot.records
    ids = snapshot.ids
    yield from map(
        records.AdmissionRecord.model_validate, in_batches(Admission.objects.all(), ids["admission"])
    )
    yield from map(records.ExchangeRecord.model_validate, in_batches(Exchange.objects.all(), ids["exchange"]))
    yield from map(records.KernelRecord.model_validate, in_batches(Kernel.objects.all(), ids["kernel"]))
    yield from map(
        records.ResultRecord.model_validate, in_batches(BenchmarkResult.objects.all(), ids["result"])
    )


def _snapshot(run_id: int) -> _Snapshot:
    with transaction.atomic():
        run = Run.objects.select_for_update(no_key=True).get(pk=run_id)
        rounds = list(run.rounds.order_by("pk").values())
        seeds = defaultdict(list)
        seeded = Round.seeds.through.objects.filter(round__run=run).order_by("branch_id")
        for round_id, branch_id in seeded.values_list("round_id", "branch_id"):
            seeds[round_id].append(branch_id)
        ideas, branches = list(run.ideas.order_by("pk")), list(run.branches.order_by("pk"))
        ids = _long_row_ids(run, ideas, branches) | {
            "round": [row["id"] for row in rounds],
            "idea": [idea.pk for idea in ideas],
            "branch": [branch.pk for branch in branches],
        }
        comments = _comments(run)
    return _Snapshot(
        records=[
            records.RunRecord.model_validate(run),
            *(records.RoundRecord.model_validate(row | {"seed_ids": seeds[row["id"]]}) for row in rounds),
            *map(records.IdeaRecord.model_validate, ideas),
            *map(records.BranchRecord.model_validate, branches),
            *comments,
        ],
        ids=ids,
    )


def _long_row_ids(run: Run, ideas: list[Idea], branches: list[Branch]) -> dict[str, list[int]]:
    own = Q(branch__in=run.branches.all()) | Q(pk__in=run.branches.values("result"))
    results = list(BenchmarkResult.objects.filter(own).values_list("pk", "admission_id", "kernel_id"))
    admissions = [run.admission_id, *(admission for _, admission, _ in results)]
    kernels = [branch.kernel_id for branch in branches] + [idea.bank_kernel_id for idea in ideas]
    kernels += [kernel for _, _, kernel in results]
    return {
        "exchange": ids_of(run.exchanges.all()),
        "result": sorted(pk for pk, _, _ in results),
        "admission": sorted({pk for pk in admissions if pk}),
        "kernel": sorted({pk for pk in kernels if pk}),
    }


def _comments(run: Run) -> list[records.CommentRecord]:
    comments = list(Comment.objects.filter(branch__run=run))
    for approval in Approval.objects.filter(branch__run=run).select_related("shape"):
        sizes = f" for {approval.shape}" if approval.shape else ""
        text = (
            f"{approval.get_decision_display().capitalize()}{sizes} where it was measured: {approval.reason}"
        )
        comments.append(
            Comment(
                branch_id=approval.branch_id,
                username=approval.username,
                text=text,
                created_at=approval.created_at,
            )
        )
    comments.sort(key=lambda comment: comment.created_at)
    return list(map(records.CommentRecord.model_validate, comments))
