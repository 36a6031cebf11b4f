# The image that runs every step and serves the model. From the repository's root:
#   docker build -f infra/Dockerfile -t heartline .
# Python 3.11 has the lock's oldest XGBoost, so that a model trained here opens in every installation.
FROM python:3.11-slim

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 MPLCONFIGDIR=/var/cache/matplotlib
WORKDIR /usr/src/heartline

COPY infra/requirements.txt infra/
RUN pip install --no-deps -r infra/requirements.txt

COPY pyproject.toml README.md LICENSE ./
COPY pipeline pipeline
COPY processing processing
COPY training training
COPY cohort cohort
COPY common common
COPY heartline heartline
RUN pip install --no-deps .
# Builds the font cache now, and not in every Evaluate job.
RUN python -c "import matplotlib.font_manager"

# SageMaker mounts its folders for root, and starts the image with `train` or `serve`.
WORKDIR /opt/ml
EXPOSE 8080
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
ENTRYPOINT ["python", "-P", "-m", "heartline.pipeline.job"]
