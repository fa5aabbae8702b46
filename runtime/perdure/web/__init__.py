"""The inspector: a web page and a JSON API with which to see and steer runs."""

try:
    from perdure.web.app import inspector
    from perdure.web.server import serve
    from perdure.web.viewer import Viewer
except ModuleNotFoundError as error:
    if (_package := (error.name or "").partition(".")[0]) not in ("starlette", "uvicorn"):
        raise
    raise ImportError(
        f"The inspector needs the {_package} package. Install Perdure with its extra `web`:"
        ' pip install ".[web]" in its source folder.'
    ) from error

__all__ = ["Viewer", "inspector", "serve"]
