import pytest

from repro.scoring import text_results


@pytest.fixture(scope="session")
def real_detections(visdrone, real_data):
    split = visdrone.split("val")
    path = real_data / "predictions" / "ufpmp-det-visdrone-val.zip"
    return split, text_results.read(path, split, None, allow_missing=False)
