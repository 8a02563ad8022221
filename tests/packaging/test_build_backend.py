"""Where the build takes plotly.js from. The npm registry is a folder of the test's own."""

import io
import sys
import tarfile
from pathlib import Path

import pytest
from support.commands import ROOT, run

from ranktape.render.web.plotly_js import plotly_js

NAME = "plotly.js-cartesian-dist-min"
ASK = "import ranktape_build as backend; print(*backend.get_requires_for_build_sdist())"


@pytest.mark.parametrize(("added", "is_taken"), [(b"", True), (b";alert(1)", False)])
def test_the_users_registry_serves_unless_its_copy_has_changed(added, is_taken, tmp_path):
    script = plotly_js() + added
    folder = tmp_path / "registry" / NAME / "-"
    folder.mkdir(parents=True)
    with tarfile.open(folder / f"{NAME}-4.1.1.tgz", "w:gz", compresslevel=1) as archive:
        for name, content in {"plotly-cartesian.min.js": script, "LICENSE": b"MIT"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    Path("pyproject.toml").write_text('[project]\nname = "empty"\nversion = "1"\n')
    Path("plotly-0.dist-info").mkdir()  # hides a `plotly` wheel that may be installed
    variables = {
        "PYTHONPATH": str(ROOT / "build_backend"),
        "npm_config_registry": (tmp_path / "registry").as_uri(),
    }

    requirements = run(sys.executable, "-c", ASK, env=variables).stdout

    assert ("plotly==" not in requirements) == is_taken
