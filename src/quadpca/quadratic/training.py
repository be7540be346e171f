from quadpca.quadratic.settings import Settings

__all__ = ["Settings"]
