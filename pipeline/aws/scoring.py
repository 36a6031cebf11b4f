"""One run of the scoring pipeline on AWS, with the settings that the stack's schedule uses."""

import secrets
from dataclasses import replace
from typing import Any

from heartline.common.errors import InputError
from heartline.common.scratch import scratch_folder
from heartline.pipeline.aws.execution import Execution
from heartline.pipeline.aws.stack import has_local_disk, pinned_image, require_stack
from heartline.pipeline.runs.models import APPROVED, find_version, open_version, refuse_rejected
from heartline.pipeline.runs.records import Show
from heartline.pipeline.runs.scoring_request import ScoringRequest
from heartline.pipeline.storage import locations, objects
from heartline.pipeline.storage.clients import plain_errors
from heartline.processing.study import stored_study


class AwsScoring(Execution):
    """A scoring run. Without `data` it takes the stack's records, and by default the stack's study and question."""

    @plain_errors()
    def __init__(self, request: ScoringRequest, stack_name: str | None = None) -> None:
        stack = require_stack(stack_name)
        study = None if request.data else stack.outputs.get("ScoringStudyUri")
        if not request.data and request.model == APPROVED and "ScoringQuestion" in stack.outputs:
            request = replace(request, model=f"{APPROVED}:{stack.outputs['ScoringQuestion']}")
        self.request = request = replace(request, data=request.data or stack.outputs.get("ScoringDataUri", ""))
        if not locations.is_s3(request.data):
            raise InputError("Scoring on SageMaker needs DATA as an s3:// prefix, or the stack's ScoringDataUri.")
        self._bucket, instance = f"s3://{stack.require('BucketName')}", stack.require("ScoringInstanceType")
        parameters = {
            "OutputUri": f"{self._bucket}/scores",
            "StudyUri": study,
            "RoleArn": stack.require("RoleArn"),
            "ImageUri": pinned_image(stack.require("ImageUri"), stack.push_command),
            "KmsKeyArn": stack.require("KmsKeyArn"),
            "ModelPackageGroupName": stack.model_group,
            "ProcessingInstanceType": instance,
            "ProcessingVolumeSizeInGB": stack.require("ScoringVolumeGB"),
        }
        # Only the stack shapes this definition, so that no launch changes what the schedule runs.
        shape = {
            "choose_function": stack.require("ChooseFunctionArn"),
            "processing_has_local_disk": has_local_disk(instance),
        }
        super().__init__(stack, request.new_record("", "aws"), request.variant.model_copy(update=shape), parameters)
        entry = find_version(self.history.models(), request.model, aws=True)
        if entry.status != APPROVED:
            refuse_rejected(self.history, open_version(self.history, entry), entry.version)
        try:
            objects.list_records(self._s3, request.data)
        except InputError:  # the model's views may still know their shape
            study_of_model = stored_study(open_version(self.history, entry).study, request.study)
            objects.list_records(self._s3, request.data, study_of_model)

    def _upload_inputs(self, show: Show) -> dict[str, Any]:
        uri = f"{self._bucket}/inputs/{secrets.token_hex(8)}/study/"
        with scratch_folder() as folder:
            self.request.write_study(folder / "study")
            objects.upload(self._s3, folder / "study", uri, self._parameters["KmsKeyArn"])
        return self.request.parameters(objects.data_address(self._s3, self.request.data), uri)
