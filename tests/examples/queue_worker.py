"""Runs one function of examples/pipeline on its queue, one message at a time, as the Functions host would.

`TROUBLE` is `<function of the example>:<argument>:<what>`. The first call of that function with that last argument, in
any process, is killed, is paused, or hangs until the file `resume` exists.
"""

import os
import runpy
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import azure.functions as func
from azure.core.exceptions import HttpResponseError
from azure.storage.queue import QueueClient, TextBase64DecodePolicy

VISIBILITY_SECONDS = 2


def troubled(function, troubles):
    def call(*arguments):
        with Path("calls").open("a") as calls:
            print(function.__name__, arguments[-1] if isinstance(arguments[-1], str) else "", file=calls)
        for name, argument, what in troubles:
            if (name, argument) == (function.__name__, arguments[-1]):
                with suppress(FileExistsError):
                    with Path(f"{what}-{argument}").open("x") as mark:
                        mark.write(str(os.getpid()))
                    if what != "hang":
                        os.kill(os.getpid(), signal.SIGKILL if what == "kill" else signal.SIGSTOP)
                    while not Path("resume").exists():
                        time.sleep(0.05)
        return function(*arguments)

    return call


def keep_invisible(queue, message, done):
    with suppress(HttpResponseError):  # another worker has been given the message
        while not done.wait(VISIBILITY_SECONDS / 4):
            message.pop_receipt = queue.update_message(
                message.id, message.pop_receipt, visibility_timeout=VISIBILITY_SECONDS
            ).pop_receipt


def main(example, queue_name):
    module = runpy.run_path(example)["send"].__globals__
    troubles = [trouble.split(":") for trouble in os.environ["TROUBLE"].split()]
    for name in ("send", "render"):
        module[name] = troubled(module[name], troubles)
    (function,) = [one for one in module["app"].get_functions() if one.get_trigger().queue_name == queue_name]
    queue = QueueClient.from_connection_string(
        os.environ["QUEUES"], queue_name, message_decode_policy=TextBase64DecodePolicy()
    )
    while True:
        if (message := queue.receive_message(visibility_timeout=VISIBILITY_SECONDS)) is None:
            time.sleep(0.05)
            continue
        done = threading.Event()
        (renewing := threading.Thread(target=keep_invisible, args=(queue, message, done))).start()
        try:
            function.get_user_function()(message=func.QueueMessage(id=message.id, body=message.content))
        except Exception as error:
            print(repr(error), file=sys.stderr, flush=True)
            continue
        finally:
            done.set()
            renewing.join()
        with suppress(HttpResponseError):
            queue.delete_message(message)


if __name__ == "__main__":
    main(*sys.argv[1:])
