"""Sampling patients for `--sample`. Each chosen patient keeps all their records."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.engine.shards import Shards
from heartline.processing.features.outcomes import ever_has_outcome, outcome_times
from heartline.processing.records.ingest import Records
from heartline.processing.records.reasons import count_left_out, leave_out
from heartline.processing.study import Study

_WHY = "patient is not in the sample"


@dataclass(frozen=True)
class Sample:
    size: int
    method: str = "random"  # or "first", or "stratified" by ever having the outcome


def take_sample(records: Shards[Records], sample: Sample, study: Study) -> Shards[Records]:
    """Keep the patients with the smallest keys, so that a larger sample holds a smaller one."""
    keys: dict[bool, list[str]] = {False: [], True: []}
    sizes = {False: 0, True: 0}
    for strata in records.collect(partial(_smallest_keys, sample=sample, study=study)):
        for stratum, size, smallest in strata:
            sizes[stratum] += size
            keys[stratum] = sorted(keys[stratum] + smallest)[: sample.size]
    cases = round(sample.size * sizes[True] / max(1, sum(sizes.values())))
    largest = {True: max(keys[True][:cases], default=""), False: max(keys[False][: sample.size - cases], default="")}
    return records.map(partial(_keep, sample=sample, study=study, largest=largest))


def _draw(shard: Shard, records: Records, sample: Sample, study: Study) -> Table:
    """Each patient's `key`, by which they are ranked, and `stratum`: whether they are sampled among the cases."""
    key = "lpad(origin::VARCHAR, 20, '0') || patient_id" if sample.method == "first" else "md5($salt || patient_id)"
    return shard.make(
        f"SELECT patient, $stratified AND patient IN (FROM cases) AS stratum, {key} AS key FROM patients",
        patients=records.patients,
        cases=ever_has_outcome(shard, records, outcome_times(shard, records, study), study),
        stratified=sample.method == "stratified",
        salt=f"sample:{study.seed}:",
    )


def _smallest_keys(shard: Shard, records: Records, sample: Sample, study: Study) -> list[Any]:
    return shard.run(
        "SELECT stratum, count(*), list(key ORDER BY key)[:$size] FROM draw GROUP BY stratum",
        draw=_draw(shard, records, sample, study),
        size=min(sample.size, 2**62),
    )


def _keep(shard: Shard, records: Records, sample: Sample, study: Study, largest: dict[bool, str]) -> Records:
    others = shard.make(
        "SELECT patient FROM draw WHERE key > CASE WHEN stratum THEN $cases ELSE $others END",
        draw=_draw(shard, records, sample, study),
        cases=largest[True],
        others=largest[False],
    )
    shard.counts.add("unsampled", count=shard.size(others))
    for source, count in shard.run(
        "SELECT source, count(*) FROM used SEMI JOIN others USING (patient) GROUP BY ALL",
        used=records.used,
        others=others,
    ):
        count_left_out(shard.counts, source, _WHY, count)
    kept = {
        name: shard.make("FROM rows ANTI JOIN others USING (patient)", rows=getattr(records, name), others=others)
        for name in ("patients", "periods", "spells", "stays", "days", "used")
    }
    events = leave_out(shard, records.events, records.types, {_WHY: "patient IN (FROM others)"}, others=others)
    return replace(records, events=shard.make("FROM events", events=events), **kept)
