"""Takes one delivery, and gives its receipt."""

import hashlib
import json
import os
from pathlib import Path

given = json.loads(Path(os.environ["DROVEWAY_INPUT"]).read_text())
status = given["content"].get("status")
status = status if status in ("pending_confirmation", "pending_human", "blocked", "rejected") else "completed"
body = json.dumps({"taskId": given["id"], "status": status, "content": given["content"]}).encode()
Path("/out/task-result.json").write_bytes(body)
artifact = {
    "name": "task-result.json",
    "reference": {"uri": "task-result.json", "digest": hashlib.sha256(body).hexdigest()},
}
receipt = {"deliveryId": given["id"], "status": "accepted", "artifacts": [artifact]}
Path(os.environ["DROVEWAY_OUTPUT"]).write_text(json.dumps(receipt))
