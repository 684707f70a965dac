"""translation, and translation_xx_to_yy."""

from typing import Any

from edgewright.errors import EdgewrightError, unknown
from edgewright.runtime.pipelines.base import truncates
from edgewright.runtime.pipelines.text2text_generation import Part, Text2TextGeneration
from edgewright.runtime.sentences import sentences
from edgewright.runtime.tokenizer import check_text
from edgewright.tasks import languages_of

# Translators are trained on sentences, and leave out parts of anything much longer, whatever their context can hold.
WHOLE_TOKENS = 64  # a text up to this long goes in whole
SENTENCE_TOKENS = 192  # a longer sentence is cut


class Translation(Text2TextGeneration):
    arguments = Text2TextGeneration.arguments | {"src_lang", "tgt_lang"}
    key = "translation_text"

    def prepared(self, texts: list[Any], arguments: dict[str, Any]) -> tuple[list[list[Part]], dict[str, Any]]:
        named = languages_of(self.task)
        source, target = arguments.pop("src_lang", None) or named[0], arguments.pop("tgt_lang", None) or named[1]
        truncation, stated = truncates(arguments.pop("truncation", False)), self.tokenizer.settings["languages"]
        task = self._direction(source, target)
        defaults = {
            key: value for key, value in self.bundle.manifest.task_defaults.get(task, {}).items() if key != "prefix"
        }
        sources = [self._parts(self._prefix(task), check_text(text), truncation) for text in texts]
        if codes := stated["codes"]:
            forced = {**self.bundle.manifest.generation, **arguments}.get("forced_bos_token_id")
            if target or forced is None:
                defaults["forced_bos_token_id"] = _code(codes, "tgt_lang", target or stated["target"])
            mark, marks = _code(codes, "src_lang", source or stated["source"]), set(codes.values())
            for part in (part for parts in sources for part in parts):
                part.ids[0 if part.ids[0] in marks else -1] = mark
        return sources, defaults | arguments

    def _parts(self, prefix: str, text: str, truncation: bool) -> list[Part]:
        if truncation or ("\n" not in text.strip() and len(self.tokenizer.encode(text)) <= WHOLE_TOKENS):
            return self._windows(prefix + text, truncation)
        return [
            part
            for gap, sentence in sentences(text)
            for part in self._windows(prefix + sentence, False, gap, SENTENCE_TOKENS)
        ]

    def _direction(self, source: str | None, target: str | None) -> str:
        """The name of the model's own parameters for these languages, where it has some for each pair."""
        offered = [task for task in self.bundle.manifest.task_defaults if all(languages_of(task))]
        suiting = [
            t
            for t in offered
            if all(want in (None, has) for want, has in zip((source, target), languages_of(t), strict=True))
        ]
        if offered and not suiting:
            raise EdgewrightError(
                f"this model cannot translate {source or 'any'} to {target or 'any'}; it has {', '.join(offered)}"
            )
        stated = self.tokenizer.settings["languages"]
        if not stated["codes"] and source and target and (stated["source"] or "", stated["target"] or "") != ("", ""):
            backwards = str(stated["source"]).startswith(target) and str(stated["target"]).startswith(source)
            if backwards and source != target:
                raise EdgewrightError(f"this model translates from {target} to {source}, and not the other way")
        return suiting[0] if suiting else "translation"


def _code(codes: dict[str, int], name: str, language: str | None) -> int:
    """The token for a language. "zh" will do for "zh_CN" where only one code starts so."""
    if language is None:
        raise EdgewrightError(f"this model knows many languages; pass {name}, such as {name}={min(codes)!r}")
    close = [language] if language in codes else [code for code in codes if code.startswith(f"{language}_")]
    if len(close) != 1:
        raise unknown(name, language, close or codes)
    return codes[close[0]]
