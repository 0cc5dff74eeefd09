"""The benchmark workloads in PyTorch, each written as its users would write it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Workload:
    model: nn.Module
    x: Tensor
    y: Tensor
    loss: Callable[[Tensor, Tensor], Tensor] = functional.cross_entropy
    decays: bool = False


def token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def mlp() -> Workload:
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))
    return Workload(model, torch.randn(32, 784), torch.randint(10, (32,)))


def sigmoid() -> Workload:
    layers: list[nn.Module] = []
    for inputs, outputs in [(5, 256), *[(256, 256)] * 4, (256, 2)]:
        layers += [nn.Linear(inputs, outputs), nn.Sigmoid()]
    return Workload(nn.Sequential(*layers), torch.randn(500, 5), torch.rand(500, 2), functional.mse_loss)


def cnn() -> Workload:
    features = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10))
    return Workload(model, torch.randn(128, 1, 28, 28), torch.randint(10, (128,)))


class CharLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(65, 256)
        self.lstm = nn.LSTM(256, 256, batch_first=True)
        self.head = nn.Linear(256, 65)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(self.embedding(tokens))[0])
        return logits


def lstm() -> Workload:
    return Workload(CharLstm(), torch.randint(65, (64, 100)), torch.randint(65, (64, 100)), token_loss)


def resnet50() -> Workload:
    from torchvision import models

    return Workload(models.resnet50(), torch.randn(32, 3, 224, 224), torch.randint(1000, (32,)))


class Logits(nn.Module):
    """A `transformers` model as a function from tokens to logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.model(tokens).logits
        return logits


def bert() -> Workload:
    from transformers import BertConfig, BertForSequenceClassification

    model = Logits(BertForSequenceClassification(BertConfig()))
    return Workload(model, torch.randint(1, 30522, (32, 128)), torch.randint(2, (32,)), decays=True)


def gpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    # PyTorch's own kernel for the same function, where the default is eight separate operations.
    config = GPT2Config(activation_function="gelu_pytorch_tanh", use_cache=False)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0.0
    tokens = torch.randint(50257, (2, 8, 1024))
    return Workload(Logits(GPT2LMHeadModel(config)), tokens[0], tokens[1], token_loss, decays=True)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    build.__name__: build for build in (mlp, sigmoid, cnn, lstm, resnet50, bert, gpt2)
}
