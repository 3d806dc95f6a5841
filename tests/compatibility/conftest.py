from tests.docs.conftest import original, project  # noqa: F401 (fixtures)
