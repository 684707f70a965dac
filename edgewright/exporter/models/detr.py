"""DETR: a ResNet, an encoder over its feature map, and a decoder in which each query looks for one object."""

from collections.abc import Callable

import numpy as np

from edgewright.exporter.attention import PlacedAttention
from edgewright.exporter.graph import FLOAT32, Value, ints
from edgewright.exporter.layers import ACTIVATIONS, MLP, Branch, Function, Linear, Norm, Stack, chain
from edgewright.exporter.models.family import Family
from edgewright.exporter.models.resnet import ResNet
from edgewright.exporter.sequences import Heads, WholeTokens
from edgewright.exporter.weights import Weights


class Detr(Family):
    defaults = {
        **{"d_model": 256, "num_queries": 100},
        **{
            f"{side}_{key}": size
            for side in ("encoder", "decoder")
            for key, size in (("layers", 6), ("ffn_dim", 2048), ("attention_heads", 8))
        },
    }
    handled = {"position_embedding_type": "sine"}
    width_key = "d_model"

    def heads(self) -> dict[str, Callable[[], Function]]:
        return {"object-detection": lambda: self.detect}

    def detect(self, picture: Value) -> Value:
        """(1, 3, height, width) to (1, queries, labels + 5): the logits, with no object last, and then the box's."""
        graph, width, body = picture.graph, self.width, self.body
        backbone = ResNet(self.config, (body / "backbone").base("conv_encoder") / "model")
        with graph.scope("backbone"):
            grid = backbone(picture)
        with graph.scope("embedding"):
            kernel = body.get("input_projection.weight", width, backbone.width, 1, 1)
            matrix = kernel.map(lambda values: values[:, :, 0, 0], kernel.shape[:2])
            cells = grid.op("Transpose", perm=[0, 2, 3, 1])
            x = Linear(matrix, body.get("input_projection.bias", width))(cells.reshape(1, -1, backbone.width))
            places = self.places(cells)
        seen = self.stack("encoder", x, places)
        with graph.scope("decoder"):
            table = body.get("query_position_embeddings.weight", self.config.size("num_queries"), width)
            queries = graph.op("Unsqueeze", table, ints(0))
            source = (seen + places, seen)
            found = self.stack("decoder", queries * np.float32(0), queries, source)
        with graph.scope("head"):
            first, second, last = (self.weights / f"bbox_predictor.layers.{index}" for index in range(3))
            relu = ACTIVATIONS["relu"]
            # The heads take no time, and their rounding would move every box.
            inner = chain(self.square(first).unrounded, relu, self.square(second).unrounded, relu)
            box = chain(inner, Linear.read(last, width, 4).unrounded)
            labels = self.labeller("class_labels_classifier", len(self.config.labels) + 1).unrounded
            return labels(found).op("Concat", box(found), axis=-1)

    def stack(self, side: str, x: Value, places: Value, source: tuple[Value, Value] | None = None) -> Value:
        w = self.body / side
        count, inner = self.config.size(f"{side}_attention_heads"), self.config.size(f"{side}_ffn_dim")
        heads = Heads.of(count, self.width // count)
        activation = self.config.choice("activation_function", "relu", ACTIVATIONS)

        def attention(w: Weights, name: str, source: tuple[Value, Value] | None = None) -> Branch:
            parts = ("q", "k", "v", "o" if f"{name}.o_proj" in w else "out")
            query, key, value, out = (self.square(w / f"{name}.{part}_proj") for part in parts)
            body = PlacedAttention(query, key, value, out, heads, places, source)
            return Branch(self.norm(w / f"{name}_layer_norm"), body)

        def layer(w: Weights) -> list[Branch]:
            up, down = (w.base("mlp") / name for name in ("fc1", "fc2"))
            mlp = MLP(Linear.read(up, self.width, inner), activation, Linear.read(down, inner, self.width))
            cross = [attention(w, "encoder_attn", source)] if source else []
            return [attention(w, "self_attn"), *cross, Branch(self.norm(w / "final_layer_norm"), mlp)]

        layers = [layer(weights) for weights in w.layers("layers", self.config.size(f"{side}_layers"))]
        final = self.norm(w / "layernorm") if source else None
        return Stack(lambda tokens: x, layers, 0, final, norm_first=False)(WholeTokens(x))

    def places(self, cells: Value) -> Value:
        """(1, cells, width): waves over the rows and then over the columns, of which the slowest turns once."""
        half, shape = self.width // 2, cells.op("Shape")
        rates = 2 * np.pi / 1e4 ** (np.arange(half) // 2 * 2 / half)
        angles = []
        for axis, padding in ((1, (0, half)), (2, (half, 0))):
            count = shape.op("Gather", np.int64(axis))
            steps = cells.graph.op("Range", np.int64(1), count + np.int64(1), np.int64(1)).op("Cast", to=FLOAT32)
            shares = steps.op("Div", count.op("Cast", to=FLOAT32)).reshape(-1, *[1] * (3 - axis))
            angles.append(shares * np.pad(rates, padding).astype(np.float32))
        quarter_turns = np.tile(np.arange(half) % 2 * np.pi / 2, 2).astype(np.float32)  # every other wave is a cosine
        return (angles[0] + quarter_turns + angles[1]).op("Sin").reshape(1, -1, self.width)

    def square(self, w: Weights) -> Linear:
        return Linear.read(w, self.width, self.width)

    def norm(self, w: Weights) -> Norm:
        return Norm.layer(w, self.width, 1e-5)
