"""The whole Azure path on loopback, as `scripts/rehearse` runs it. docs/internals/testing.md lists its stand-ins.

These are real: function_app.py and all the code behind it, Python 3.13 with the pinned requirements, the worker's
runtime, the Azure SDKs and the Application Insights exporter. As on Flex Consumption, HTTP, the change feed and the
timer each have a worker of their own. Each stand-in's module says how it differs from Azure.

Data is kept in memory, and any user of the machine can reach the emulators. In the folder of logs, triggers.log has a
line for each delivery, worker-*.log are the app's logs, and telemetry.jsonl has what Application Insights would get.
"""
