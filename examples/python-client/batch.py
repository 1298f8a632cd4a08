"""Submits a batch and watches its runs, with nothing but the code that is generated from the .proto files.

pip install grpcio grpcio-tools
python -m grpc_tools.protoc -I ../../proto --python_out . --pyi_out . --grpc_python_out . ../../proto/droveway/v1/*.proto
python batch.py COUNT KEY    # with DROVEWAY_SERVER and DROVEWAY_TOKEN set
"""

import json
import os
import sys
from collections.abc import Iterator

import grpc
from droveway.v1 import common_pb2, runs_pb2, runs_pb2_grpc

WORKFLOW = """
name: square
inputs: {n: {type: integer}}
nodes:
  square: {echo: "${{ inputs.n * inputs.n }}"}
outputs:
  square: ${{ nodes.square.output }}
"""


def requests(count: int, key: str) -> Iterator[runs_pb2.BatchRequest]:
    submission = runs_pb2.Submission(workflow=runs_pb2.Workflow(text=WORKFLOW, file_name="square.yaml"), key=key)
    yield runs_pb2.BatchRequest(start=runs_pb2.BatchStart(submission=submission))
    for n in range(count):
        yield runs_pb2.BatchRequest(inputs=common_pb2.Value(json=json.dumps({"n": n})))


def main(count: int, key: str) -> None:
    token = [("authorization", "Bearer " + os.environ["DROVEWAY_TOKEN"].strip())]
    with grpc.insecure_channel(os.environ["DROVEWAY_SERVER"].removeprefix("http://")) as channel:
        runs = runs_pb2_grpc.RunsStub(channel)
        for answer in list(runs.SubmitBatch(requests(count, key), metadata=token)):
            if answer.refusal:
                sys.exit(f"input {answer.position} was refused: {answer.refusal}")
            events = [event.type for event in runs.Watch(runs_pb2.WatchRequest(id=answer.id), metadata=token)]
            run = runs.Get(runs_pb2.GetRequest(id=answer.id), metadata=token)
            print(answer.id, events[-1], run.outputs.json)


main(int(sys.argv[1]), sys.argv[2])
