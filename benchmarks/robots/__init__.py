"""Robots and controllers, beside the C that CasADi generates and beside MuJoCo's own step."""
