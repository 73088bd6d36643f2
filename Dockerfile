# Serves an exported classifier, without torch. docs/onnx.md says how to build and run it.
FROM python:3.11-slim

WORKDIR /tmp/fewsight
COPY requirements-runtime.txt ./
RUN python -m pip install --no-cache-dir -r requirements-runtime.txt
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m pip install --no-cache-dir --no-deps .

WORKDIR /model
USER nobody
EXPOSE 8000
ENTRYPOINT ["fewsight"]
CMD ["serve", "classifier.onnx", "--host", "0.0.0.0"]
