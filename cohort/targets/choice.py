"""Making the target that a user names: mcode, argo, records, none, or an MoH OpenAPI file."""

from pathlib import Path

from heartline.cohort.targets.argo import Argo
from heartline.cohort.targets.base import Target
from heartline.cohort.targets.mcode import Mcode
from heartline.cohort.targets.records import RecordsTarget
from heartline.common.errors import InputError


def choose_target(
    name: str,
    folder: Path = Path(),
    *,
    schema_class: str = "MoHSchemaV3",
    dictionary: Path | None = None,
    program_id: str | None = None,
    openapi_url: str | None = None,
) -> Target:
    """`name` is mcode, argo, records, none, or an OpenAPI file relative to `folder`."""
    if name.lower() == "argo":
        return Argo(dictionary, program_id)
    if dictionary:
        raise InputError("A dictionary checks the target argo alone. Leave it out, or set 'schema: argo'.")
    if name == "candigv1" or schema_class == "GenomicSchema":
        target = Target()
        target.caveat = "the packets were not checked: their model, candigv1 or GenomicSchema, is not described here"
        return target
    if kind := {"mcode": Mcode, "records": RecordsTarget, "none": Target}.get(name.lower()):
        return kind()
    if "://" in name:
        raise InputError("The schema is a URL, and nothing is downloaded. Save that file and pass --schema FILE.")
    if not (folder / name).is_file():
        raise InputError(f"The schema {folder / name} is not mcode, argo, records, none or an MoH OpenAPI file's path.")
    if schema_class not in ("MoHSchemaV2", "MoHSchemaV3"):
        raise InputError(f"The schema_class {schema_class} is unknown. Use MoHSchemaV2 or MoHSchemaV3.")
    from heartline.cohort.targets.moh import Moh  # jsonschema is slow to import

    return Moh(folder / name, schema_class, openapi_url)
