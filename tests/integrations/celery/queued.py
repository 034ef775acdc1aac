"""An app whose messages wait in a list, so that a test decides which runs when, and where its worker dies."""

from unittest.mock import Mock

from celery import Celery, signals
from celery.app.trace import trace_task
from kombu.utils.json import dumps, loads

UNLOCK = "celery.chord_unlock"


class Queued:
    def __init__(self, client, backend="taskstate://"):
        self.app = Celery(broker="memory://", backend=backend)
        self.app.conf.result_backend_transport_options = {"client": client}
        self.app.amqp.send_task_message = self.send
        self.messages, self.ends = [], []

        @self.app.task(name="divide", shared=False)
        def divide(number, by=1):
            return number // by

        @self.app.task(name="body", shared=False)
        def body(values):
            self.ends.append(values)
            return values

        @self.app.task(name="errback", shared=False)
        def errback(request, error, traceback):
            self.ends.append(error)

        self.divide, self.body = divide, body.s().on_error(errback.s())

    def send(self, producer, name, message, headers=None, **options):
        message.headers.update(headers or {})
        signals.before_task_publish.send(sender=name, headers=message.headers, body=message.body)
        self.messages.append(message._replace(body=loads(dumps(message.body))))

    def take(self, name):
        message = next(message for message in self.messages if message.headers["task"] == name)
        self.messages.remove(message)
        return message

    def request(self, message):
        args, kwargs, embedded = message.body
        return {
            **message.headers,
            **embedded,
            "args": args,
            "kwargs": kwargs,
            "called_directly": False,
            "delivery_info": {},
        }

    def receive(self, message):
        """As a worker's main process does, which may be long before it has room to run the task."""
        task = self.app.tasks[message.headers["task"]]
        request = Mock(id=message.headers["id"], request_dict=self.request(message), task=task, revoked=lambda: False)
        assert not any(outcome for _, outcome in signals.task_received.send(sender=None, request=request))
        return request

    def run(self, message):
        if self.receive(message).revoked():
            return
        request = self.request(message)
        task = self.app.tasks[request["task"]]
        trace_task(task, request["id"], request["args"], request["kwargs"], request, app=self.app)

    def drain(self):
        """Timers go last, since they are sent with a countdown."""
        for _ in range(50):
            if not self.messages:
                return
            self.messages.sort(key=lambda message: message.headers["task"] == UNLOCK)
            self.run(self.messages.pop(0))
        raise AssertionError("A timer never stops.")
