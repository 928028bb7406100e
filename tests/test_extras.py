import json
from types import SimpleNamespace

import pytest

from steepest.errors import MissingExtraError
from steepest.extras import require_modules


@pytest.mark.parametrize(
    ("origin", "advice"),
    [
        ({"url": "file:///clone", "dir_info": {}}, 'pip install ".[report]"'),
        ({"url": "file:///clone", "vcs_info": {}}, "steepest[report] @ git+file://localhost/clone"),
        ({"url": "https://example.org/s", "vcs_info": {}}, "@ git+https://example.org/s"),
    ],
)
def test_install_command_names_the_origin_of_the_installation(monkeypatch, origin, advice):
    installed = SimpleNamespace(read_text=lambda _: json.dumps(origin))
    monkeypatch.setattr("importlib.metadata.distribution", lambda _: installed)
    with pytest.raises(MissingExtraError) as raised:
        require_modules("--report", "json", "no_such_module")
    assert str(raised.value).startswith("--report needs no_such_module. ")
    assert advice in str(raised.value)
