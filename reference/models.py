"""packrnn's models in PyTorch, with the same names for their parameters."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils import rnn

Draw = Callable[..., Tensor]
END = 1


def torch_mask(p: float, *shape: int, device: str = "cpu") -> Tensor:
    return F.dropout(torch.ones(shape, device=device), p)


def project(x: Tensor, weight: Tensor, bias: Tensor | None, onednn: bool) -> Tensor:
    """A linear layer on rows. On AMD, oneDNN's product is much faster than the default."""
    if onednn:
        return F.linear(x.to_mkldnn(), weight, bias).to_dense()
    return F.linear(x, weight, bias)


class LanguageModel(nn.Module):
    onednn = False

    def __init__(
        self, kind: type[nn.LSTM | nn.GRU], words: int, width: int, tied: bool, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.rnn = kind(width, width, 2, dropout=dropout)
        self.dropout = nn.Dropout(dropout)
        self.decoder = nn.Linear(width, words)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)
        if tied:
            self.decoder.weight = self.embedding.weight

    def loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        logits = project(hidden, self.decoder.weight, self.decoder.bias, self.onednn)
        return F.cross_entropy(logits, targets)

    def stream(self, ids: Tensor, state: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        """The loss of an LSTM on a window of [T + 1, B] ids, and the state to carry."""
        hidden, final = self.rnn(self.dropout(self.embedding(ids[:-1])), state and tuple(state))
        loss = self.loss(self.dropout(hidden).flatten(0, 1), ids[1:].flatten())
        return loss, [part.detach() for part in final]

    def sentences(self, lines: list[Tensor]) -> Tensor:
        inputs = rnn.pack_sequence([self.embedding(line[:-1]) for line in lines], False)
        targets = rnn.pack_sequence([line[1:] for line in lines], False)
        return self.loss(self.rnn(inputs)[0].data, targets.data)


class AwdLstm(nn.Module):
    """The `awd-lstm` preset's dropout and penalties, on layers of the given widths."""

    onednn = False

    def __init__(self, words: int, widths: list[int]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, widths[-1])
        self.layers = nn.ModuleList(map(nn.LSTM, widths[-1:] + widths, widths))
        self.bias = nn.Parameter(torch.zeros(words))
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def weights(self) -> dict[str, Tensor]:
        named = {"embedding.weight": self.embedding.weight, "decoder.bias": self.bias}
        for index, layer in enumerate(self.layers):
            named |= {f"rnn.{name[:-1]}{index}": p for name, p in layer.named_parameters()}
        return named

    def forward(
        self, ids: Tensor, states: dict[int, tuple[Tensor, ...]], draw: Draw
    ) -> tuple[Tensor, Tensor]:
        """The loss and the penalties of [T + 1, B] ids. `states` moves on."""
        table, batch = self.embedding.weight, ids.shape[1]
        x = F.embedding(ids[:-1], table) * draw(0.1, len(table), 1)[ids[:-1]]
        for index, layer in enumerate(self.layers):
            x = x * draw(0.25 if index else 0.4, batch, x.shape[2])
            raw = layer.get_parameter("weight_hh_l0")
            dropped = {"weight_hh_l0": raw * draw(0.5, *raw.shape)}
            x, state = functional_call(layer, dropped, (x, states.get(index)))
            states[index] = tuple(part.detach() for part in state)
        output = x * draw(0.4, batch, x.shape[2])
        logits = project(output.flatten(0, 1), table, self.bias, self.onednn)
        penalties = 2 * output.square().mean() + x.diff(dim=0).square().mean().nan_to_num()
        return F.cross_entropy(logits, ids[1:].flatten()), penalties


class Translator(nn.Module):
    onednn = False

    def __init__(
        self, words: list[int], width: int, hidden: int, dropout: float, layers: int = 1
    ) -> None:
        super().__init__()
        self.source, self.target = (nn.Embedding(count, width) for count in words)
        self.encoder = nn.LSTM(
            width, hidden // 2, layers, dropout=dropout * (layers > 1), bidirectional=True
        )
        self.decoder = nn.LSTMCell(width + hidden, hidden)
        self.upper_decoders = nn.ModuleList(nn.LSTMCell(hidden, hidden) for _ in range(1, layers))
        self.keys = nn.Linear(hidden, hidden, bias=False)
        self.combine = nn.Linear(2 * hidden, hidden, bias=False)
        self.output = nn.Linear(hidden, words[1])
        self.dropout = nn.Dropout(dropout)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)

    def weights(self) -> dict[str, Tensor]:
        prefix, suffix = {"keys": "attention."}, {"decoder": "_l0"}
        return {
            prefix.get(name.split(".")[0], "") + name + suffix.get(name.split(".")[0], ""): p
            for name, p in self.named_parameters()
        }

    def decoder_for(self, sources: list[Tensor]) -> Callable[[Tensor], Tensor]:
        """A function from one step's embedded tokens to its attentional outputs."""
        ids = rnn.pack_sequence(sources, False).to(self.output.weight.device)
        encoded, final = self.encoder(ids._replace(data=self.dropout(self.source(ids.data))))
        keys = encoded._replace(data=project(encoded.data, self.keys.weight, None, self.onednn))
        values, lengths = rnn.pad_packed_sequence(encoded, batch_first=True)
        padded_keys = rnn.pad_packed_sequence(keys, batch_first=True)[0]
        absent = (torch.arange(values.shape[1]) >= lengths[:, None])[:, :, None].to(values.device)
        by_layer = [part.unflatten(0, (-1, 2)).transpose(1, 2).flatten(2) for part in final]
        states = list(zip(*by_layer, strict=True))
        feed = torch.zeros_like(states[0][0])

        def step(embedded: Tensor) -> Tensor:
            nonlocal feed
            states[0] = self.decoder(torch.cat((embedded, feed), 1), states[0])
            for layer, decoder in enumerate(self.upper_decoders, 1):
                states[layer] = decoder(self.dropout(states[layer - 1][0]), states[layer])
            top = states[-1][0]
            scores = (padded_keys @ top[:, :, None]).masked_fill(absent, -torch.inf)
            both = torch.cat(((scores.softmax(1).mT @ values)[:, 0], top), 1)
            feed = self.dropout(project(both, self.combine.weight, None, self.onednn).tanh())
            return feed

        return step

    def forward(self, sources: list[Tensor], targets: list[Tensor]) -> Tensor:
        ids = rnn.pad_sequence(targets, padding_value=-1).to(self.output.weight.device)
        step = self.decoder_for(sources)
        feeds = torch.stack([step(x) for x in self.dropout(self.target(ids[:-1].clamp(min=0)))])
        live = ids[1:] >= 0
        logits = project(feeds[live], self.output.weight, self.output.bias, self.onednn)
        return F.cross_entropy(logits, ids[1:][live], label_smoothing=0.1)


class Classifier(nn.Module):
    """The model of the `classifier` example."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(50, hidden)
        self.rnn = nn.GRU(hidden, hidden, bidirectional=True)
        self.query = nn.Parameter(torch.empty(2 * hidden, 1).uniform_(-0.1, 0.1))
        self.output = nn.Linear(2 * hidden, 2)

    def forward(self, sentences: list[Tensor], labels: Tensor) -> Tensor:
        ids = rnn.pack_sequence(sentences, False)
        x, lengths = rnn.pad_packed_sequence(
            self.rnn(ids._replace(data=self.embedding(ids.data)))[0]
        )
        absent = (torch.arange(len(x))[:, None] >= lengths)[:, :, None]
        weights = (x.tanh() @ self.query).masked_fill(absent, -torch.inf).softmax(0)
        return F.cross_entropy(self.output((x * weights).sum(0)), labels)


def descend(model: nn.Module, optimizer: torch.optim.Optimizer, loss: Tensor, clip: float) -> float:
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    if clip:
        nn.utils.clip_grad_norm_(model.parameters(), clip)
    optimizer.step()
    return loss.item()
