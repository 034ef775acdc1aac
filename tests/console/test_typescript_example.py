"""The OpenAPI document, as openapi-typescript reads it with its defaults."""

import shutil
import subprocess

from tests.support.processes import ROOT, environment

# Each line compiles only if the document says what the API takes; a needless @ts-expect-error is an error too.
CLAIMS = """
import type { components } from "./api.js";
type Schemas = components["schemas"];
type Operation = Schemas["TransactionBody"]["operations"][number];

export const save: Schemas["SaveBody"] = { value: 1 };
export const patch: Schemas["PatchBody"] = { increment: 1 };
export const report: Schemas["TaskBody"] = { status: "running" };
export const copying: Schemas["CopyProgress"]["copied"] = 1;
export const narrowed = (operation: Operation) => (operation.op === "save" ? operation.value : operation.id);
// @ts-expect-error: a save needs its value
export const noValue: Operation = { op: "save", id: "a" };
// @ts-expect-error: a delete takes none
export const mixed: Operation = { op: "delete", id: "a", value: 1 };
"""


def test_the_worker_type_checks_resumes_and_leaves_only_its_report(server, tmp_path):
    ignored = shutil.ignore_patterns("node_modules", "dist", "api.d.ts")
    folder = shutil.copytree(ROOT / "examples/typescript", tmp_path / "worker", ignore=ignored)
    (folder / "node_modules").symlink_to(ROOT / "node_modules")
    (folder / "claims.ts").write_text(CLAIMS)
    token = server.token(["state:read", "state:write", "tasks:write"])

    def run(*command):
        env = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=token)
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()

    run("npm", "run", "build")
    with server.client() as client:
        assert run("node", "dist/worker.js", "..") == ["starting at page 0", "kept report, of 105 bytes"]

        assert client.get_task("..").attempt is not None

        job = client.store().task("resumed")
        job.save_many({"page::0": "zero", "page::1": "one", "checkpoint": 2})
        assert run("node", "dist/worker.js", "resumed")[0] == "starting at page 2"
        assert client.get_task("resumed").status == "succeeded"
        assert [entry.state_id for entry in job.list()] == ["report"]
        assert job.download_bytes("report").startswith(b"zero\none\n2,customer-2,shipped\n")
