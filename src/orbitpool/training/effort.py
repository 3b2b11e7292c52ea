"""How much work the user asks for."""

from typing import Literal

Effort = Literal["quick", "standard", "thorough"]
