from pathlib import Path

import yaml


def test_kuberays_init_container_gets_the_token():
    """It copies `env` from the Ray container, and not `envFrom`."""
    manifest = Path(__file__).parents[3] / "infra/kubernetes/ray.yaml"
    spec = yaml.safe_load(manifest.read_text())["spec"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        given = {each["name"]: each for each in group["template"]["spec"]["containers"][0]["env"]}
        assert given["RAY_AUTH_MODE"]["value"] == "token"
        secret = given["RAY_AUTH_TOKEN"]["valueFrom"]["secretKeyRef"]
        assert secret == {"name": "thaw", "key": "RAY_AUTH_TOKEN"}
