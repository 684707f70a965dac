import time

import numpy as np
import openvino
import openvino_genai
import transformers

from benchmarks.engines.base import Engine, in_order, pooled, sorted_batches


class OpenVINO(Engine):
    """GenAI for decoders. Encoders run in throughput mode, as they are ("default") or calibrated by NNCF ("int8")."""

    def convert(self):
        from optimum import intel

        if self.task == "text-generation":
            settings = {"bits": 8} if self.precision == "int8" else {"bits": 4, "group_size": 64}
            config = intel.OVWeightQuantizationConfig(**settings)
            model = intel.OVModelForCausalLM.from_pretrained(self.checkpoint, export=True, quantization_config=config)
            model.save_pretrained(self.folder)
            self._save_tokenizer()
            return
        embeds = self.task == "sentence-embedding"
        kind = intel.OVModelForFeatureExtraction if embeds else intel.OVModelForSequenceClassification
        graph = kind.from_pretrained(self.checkpoint, export=True, compile=False).model
        if self.precision == "int8":
            graph = self._calibrated(graph)
        openvino.save_model(graph, self.folder / "openvino_model.xml")

    def _save_tokenizer(self):
        from openvino_tokenizers import convert_tokenizer

        graphs = convert_tokenizer(transformers.AutoTokenizer.from_pretrained(self.checkpoint), with_detokenizer=True)
        for name, graph in zip(("tokenizer", "detokenizer"), graphs, strict=True):
            openvino.save_model(graph, self.folder / f"openvino_{name}.xml")

    def _calibrated(self, graph):
        import nncf

        from benchmarks.inputs import sentences_of

        batches = sorted_batches(
            transformers.AutoTokenizer.from_pretrained(self.checkpoint), sentences_of("calibration"), 1
        )
        samples = [{port.any_name: feeds[port.any_name] for port in graph.inputs} for _, feeds in batches]
        return nncf.quantize(
            graph, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(samples)
        )

    def open(self):
        self.settings = {"INFERENCE_NUM_THREADS": self.threads}
        if self.task == "text-generation":
            self.pipe = openvino_genai.LLMPipeline(self.folder, "CPU", **self.settings)
            self.batcher = self.request = None
            return
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.checkpoint)
        self.model = openvino.compile_model(
            self.folder / "openvino_model.xml", "CPU", {**self.settings, "PERFORMANCE_HINT": "THROUGHPUT"}
        )
        self.queue = openvino.AsyncInferQueue(self.model)

    def _config(self, count):
        return openvino_genai.GenerationConfig(max_new_tokens=count, stop_token_ids={self.end_token})

    def stream(self, prompt, count):
        times, start = [], time.perf_counter()

        class Clock(openvino_genai.StreamerBase):
            def write(self, tokens):
                times.extend([time.perf_counter() - start] * np.size(tokens))
                return openvino_genai.StreamingStatus.RUNNING

            def end(self):
                pass

        self.pipe.generate(openvino.Tensor(np.array([prompt])), self._config(count), Clock())
        return times

    def batch(self, prompts, count):
        schedule = openvino_genai.SchedulerConfig()
        self.batcher = self.batcher or openvino_genai.ContinuousBatchingPipeline(
            self.folder, schedule, "CPU", self.settings
        )
        results = self.batcher.generate(
            [openvino.Tensor(np.array([ids])) for ids in prompts], [self._config(count)] * len(prompts)
        )
        return sum(len(result.m_generation_ids[0]) for result in results)

    def logits(self, ids):
        self.request = (
            self.request or openvino.compile_model(self.folder / "openvino_model.xml", "CPU").create_infer_request()
        )
        self.request.reset_state()
        ids = np.array([ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        return self.request.infer({**feeds, "beam_idx": np.zeros(1, np.int32)})[0][0]

    def encode(self, texts):
        parts = []

        def collect(request, batch):
            parts.append((batch[0], pooled(request.get_output_tensor(0).data, batch[1]["attention_mask"])))

        self.queue.set_callback(collect)
        for indices, feeds in sorted_batches(self.tokenizer, texts, 4):  # 8 and 32 pad more, and are slower
            self.queue.start_async(
                {port.any_name: feeds[port.any_name] for port in self.model.inputs}, (indices, feeds)
            )
        self.queue.wait_all()
        return in_order(parts)
