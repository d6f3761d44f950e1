"""The layers of the models in workload.py. A trainer that splits the Transformer replaces some."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def linear_like(name: str, weights: Mapping[str, Tensor]) -> nn.Linear:
    outputs, inputs = weights[f"{name}.weight"].shape
    return nn.Linear(inputs, outputs, bias=f"{name}.bias" in weights)


def causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each is [..., length, width]. Padding comes last in a sequence, so the mask hides it too."""
    length = query.size(-2)
    scores = torch.matmul(query, key.mT) / math.sqrt(query.size(-1))
    future = torch.ones(length, length, dtype=torch.bool, device=query.device).triu(1)
    return torch.matmul(torch.softmax(scores.masked_fill(future, -math.inf), -1), value)


class Attention(nn.Module):
    """Has no weights. Its arguments and its result are [batch, length, heads, width]."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        by_head = (each.transpose(1, 2) for each in (query, key, value))
        return causal_attention(*by_head).transpose(1, 2)


class _StackedLinear(nn.Module):
    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(like.shape))
        self.bias = nn.Parameter(torch.empty(like.shape[:2]))

    def forward(self, x: Tensor, expert: int) -> Tensor:
        return functional.linear(x, self.weight[expert], self.bias[expert])


class Experts(nn.Module):
    """The weights and biases of `up` and `down` have an entry for each expert in dimension 0."""

    def __init__(self, name: str, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.up = _StackedLinear(weights[f"{name}.up.weight"])
        self.down = _StackedLinear(weights[f"{name}.down.weight"])

    def forward(self, x: Tensor, routes: Tensor) -> Any:
        """`routes` has the expert of each token."""
        return sum(
            routes.eq(expert).unsqueeze(-1) * self.down(functional.gelu(self.up(x, expert)), expert)
            for expert in range(len(self.up.weight))
        )


class Block(nn.Module):
    """It takes the number of heads from its layers' outputs, so it also runs with some of them."""

    def __init__(self, prefix: str, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        (width,) = weights[f"{prefix}attention_norm.weight"].shape
        (self.head_width,) = weights[f"{prefix}head_norm.weight"].shape
        self.attention_norm = nn.LayerNorm(width)
        self.query = linear_like(f"{prefix}query", weights)
        self.key = linear_like(f"{prefix}key", weights)
        self.value = linear_like(f"{prefix}value", weights)
        self.attention = Attention()
        self.head_norm = nn.LayerNorm(self.head_width)
        self.projection = linear_like(f"{prefix}projection", weights)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.has_experts = f"{prefix}router.weight" in weights
        if self.has_experts:
            self.router = linear_like(f"{prefix}router", weights)
            self.experts = Experts(f"{prefix}experts", weights)
        else:
            self.up = linear_like(f"{prefix}up", weights)
            self.down = linear_like(f"{prefix}down", weights)

    def forward(self, x: Tensor, tokens: Tensor) -> Any:
        y = self.attention_norm(x)
        layers = (self.query, self.key, self.value)
        mixed = self.attention(*(each(y).unflatten(-1, (-1, self.head_width)) for each in layers))
        x = x + self.projection(self.head_norm(mixed).flatten(2))
        y = self.feed_forward_norm(x)
        if not self.has_experts:
            return x + self.down(functional.gelu(self.up(y)))
        # A token's id picks its expert, so that rounding cannot change a route.
        routes = tokens % self.router.out_features
        gates = self.router(y).softmax(-1).gather(-1, routes.unsqueeze(-1))
        return x + gates * self.experts(y, routes)
