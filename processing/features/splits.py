"""The splits stage: which patients are held out."""

from heartline.processing.engine.shard import Shard, Table


def splits(shard: Shard, patients: Table, seed: int) -> Table:
    """`patient` and `split`: the data's own, or else a quarter to `test` by the id, so that new data moves nobody."""
    return shard.make(
        "SELECT patient, coalesce(split, if(md5($salt || patient_id) < '4', 'test', 'train')) AS split FROM patients",
        patients=patients,
        salt=f"{seed}:",
    )
