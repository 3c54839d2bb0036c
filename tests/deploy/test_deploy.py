"""The manifests' own commands and the image's environment, run on loopback."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

import dsom
from benchmarks.processes import Processes, until

DEPLOY = Path(__file__).parents[2] / "deploy"


def compose():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    return [shlex.split(services[name]["command"]) for name in ("scheduler", "worker")]


def kubernetes():
    spec = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["spec"]
    return [spec[name]["spec"]["containers"][0]["args"] for name in ("scheduler", "worker")]


def key(path):
    new = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=dsom"
    subprocess.run([*new.split(), "-keyout", path, "-out", path], check=True, capture_output=True)
    return str(path)


@pytest.mark.parametrize("commands", [compose, kubernetes])
def test_a_deployment_trains_over_mutual_tls(commands, tmp_path, monkeypatch):
    pem = key(tmp_path / "cluster.pem")
    for name, value in re.findall(r"(DASK_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()):
        monkeypatch.setenv(name, value.replace("/tls/cluster.pem", pem))
    np.save(data := tmp_path / "data.npy", np.random.default_rng(0).random((200, 3)))
    (scheduler, worker), file = commands(), tmp_path / "scheduler.json"
    with Processes(tmp_path) as cluster:
        any_port = [word.replace("8786", "0") for word in scheduler]
        cluster.start(*any_port, "--host", "127.0.0.1", "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        assert address.startswith("tls://")
        local = [address if "://" in word else word for word in worker]
        cluster.start(*local, "--host", "127.0.0.1", "--no-nanny")
        train = ["dsom", "train", data, "--epochs", 3, "--scheduler", address, "--store"]
        assert cluster.start(*train, tmp_path / "run").wait() == 0, cluster.log
        if commands is compose:
            monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT", key(tmp_path / "other"))
            monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
            assert cluster.start(*train, tmp_path / "refused").wait() == 1
            assert "cannot reach the scheduler" in cluster.log
    expected = dsom.SOM(schedule=dsom.Cooling(3)).fit(data).weights_
    assert dsom.open_run(tmp_path / "run").map.weights.tobytes() == expected.tobytes()
