"""RabbitMQ, SeaweedFS and moto as child processes on loopback. `.ci/servers` installs them."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
import trustme

HOST = "127.0.0.1"
PREFIX = Path(os.environ.get("THUMBTRIO_SERVERS") or Path.home() / ".cache/thumbtrio/servers")
PASSWORD = "rabbit-password"
KEY_ID, SECRET_KEY = "dummy-key", "dummy-secret"


def aws_environment(endpoint):
    """This process's environment, with AWS settings that lead nowhere but to `endpoint`."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": HOST,
    }


def aws_client(service, endpoint):
    """A client that shares no code with the adapters' requests."""
    config = botocore.config.Config(proxies={}, retries={"total_max_attempts": 1})
    session = boto3.Session(KEY_ID, SECRET_KEY, region_name="us-east-1")
    return session.client(service, endpoint_url=endpoint, config=config)


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Process:
    def __init__(self, command, log, environment, probe):
        self._command, self._log = [str(part) for part in command], log
        self._environment, self._probe = environment, probe

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + 180
        while self._process.poll() is None and time.monotonic() < deadline:
            if self._answers():
                return
            time.sleep(0.1)
        raise RuntimeError(f"{self._command[0]} did not start:\n{self._log.read_text()[-4000:]}")

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        while self._answers():  # The listener may be a child that is slower to die.
            time.sleep(0.01)

    def _answers(self):
        with suppress(OSError, botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            self._probe()
            return True
        return False

    @contextmanager
    def running(self):
        try:
            self.start()
            yield self
        finally:
            self.kill()


def _accepts(port):
    return lambda: socket.create_connection((HOST, port)).close()


class RabbitMQ(Process):
    def __init__(self, folder, mapper_port):
        self.port, tls_port, cluster_port = free_ports(3)
        self.url = f"amqp://tester:{PASSWORD}@{HOST}:{self.port}/"
        self.tls_url = f"amqps://tester:{PASSWORD}@{HOST}:{tls_port}/"
        self.ca_file = folder / "ca.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "key.pem")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{self.port}\n"
            f"listeners.ssl.1 = {HOST}:{tls_port}\n"
            f"ssl_options.certfile = {folder}/key.pem\n"
            f"ssl_options.keyfile = {folder}/key.pem\n"
            "ssl_options.verify = verify_none\n"
            f"distribution.listener.interface = {HOST}\n"
            f"default_user = tester\ndefault_pass = {PASSWORD}\n"
        )
        (folder / "plugins").write_text("[].")
        environment = {
            "PATH": f"{PREFIX}/bin:{os.defpath}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(cluster_port),
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            # Schedulers that spin while idle take the cores from the code under test.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
            # It would look for idle queues every 5 s, and for overdue acks every minute.
            "ERL_FLAGS": "-rabbit quorum_tick_interval 500 channel_tick_interval 500",
        }
        command = [PREFIX / "bin/rabbitmq-server"]
        super().__init__(command, folder / "rabbitmq.log", environment, _accepts(tls_port))


@contextmanager
def run_rabbitmq(folder):
    # Left to itself, Erlang starts its port mapper as a daemon that outlives the tests.
    [port] = free_ports(1)
    command = [PREFIX / "bin/epmd", "-address", HOST, "-port", port]
    with (
        Process(command, folder / "epmd.log", {}, _accepts(port)).running(),
        RabbitMQ(folder, port).running() as server,
    ):
        yield server


@contextmanager
def run_seaweedfs(folder):
    """Yields the S3 endpoint, which checks signatures."""
    listeners = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(listeners, free_ports(len(listeners)), strict=True))
    endpoint = f"http://{HOST}:{ports['s3.port']}"
    identity = {
        "name": "tester",
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        *(PREFIX / "bin/weed", "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"),
        *("-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=1s"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=5000", "-volume.minFreeSpace=100MiB"),
        *("-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
    ]
    client = aws_client("s3", endpoint)

    def stores_objects():
        for _ in range(2):  # A new server makes its second bucket wait 15 s for a volume.
            client.create_bucket(Bucket=(name := f"probe-{uuid.uuid4().hex}"))
            client.put_object(Bucket=name, Key="probe", Body=b"x")

    environment = {
        "HOME": str(folder),
        "AWS_EC2_METADATA_DISABLED": "true",
        "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",  # Volumes for each bucket, instead of seven.
    }
    with Process(command, folder / "weed.log", environment, stores_objects).running():
        yield endpoint


@contextmanager
def run_moto(folder):
    """Yields the endpoint of SQS, and of an S3 that keeps keys such as `a/../b` as AWS does."""
    [port] = free_ports(1)
    endpoint = f"http://{HOST}:{port}"
    command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", port]
    with Process(command, folder / "moto.log", aws_environment(endpoint), _accepts(port)).running():
        yield endpoint
