"""The allow-lists. What they do not name is replaced or left out."""

import re


def _listed(words: str) -> frozenset[str]:
    return frozenset(words.split())


MARKUP_WORDS = _listed(
    """
    action analysis arg args argument arguments array assistant begin boolean bos call calls cdata channel chatcmpl
    close code commentary constrain dsml end endoftext eom eos eot false fc final function functions header id im index
    input inst integer invoke json key longcat message middle minimax mm msg name none null number object observation
    open pad param parameter parameters python resp response return rs section seed sentence sep start string system tag
    text think thought tool tools toolu true turn type unk user value xml
    """
)
"""Markers, calls and JSON are made of these. They stay wherever they stand, in any case of letters."""

MARKUP_PHRASES = (
    r"</?s>|\[e~\[|\]~!?b[\[\]]|to(?==)|of(?=[_\u2581])|amp;|quot;|unused\d{1,4}(?=>)"
    r'|assistant(?:final|analysis|commentary)|index="\d{1,3}"'
)
"""Markup whose letters and digits stay only in this very spelling."""

COUNTED_CALL_ID = r"(?:call_|chatcmpl-tool-)[0-9]{1,4}(?!\w)"
"""A call's id that only counts the calls."""

_COUNTS = """
    prompt_tokens completion_tokens total_tokens input_tokens output_tokens reasoning_tokens cached_tokens
    cache_read_input_tokens cache_creation_input_tokens tool_output_tokens
"""
_USAGE = "usage usage.prompt_tokens_details usage.completion_tokens_details"
_NUMBERS_BY_PARENT = {
    "": """
        index output_index content_index summary_index sequence_number created created_at code
        prompt_eval_count eval_count max_tokens max_completion_tokens max_output_tokens min_tokens thinking_token_budget
        n n_probs temperature top_p top_k min_p frequency_penalty presence_penalty repetition_penalty repeat_penalty
        stop_token_ids
    """,
    f"{_USAGE} usage.input_tokens_details usage.output_tokens_details": _COUNTS,
    "timings": "cache_n prompt_n prompt_ms predicted_n predicted_ms",
    "error": "code",
    "thinking reasoning": "budget_tokens max_tokens",
    "choices": "index stop_reason matched_stop",
    "choices.delta.tool_calls choices.message.tool_calls messages.tool_calls message.tool_calls.function": "index",
    "choices.delta.reasoning_details choices.message.reasoning_details": "index",
}
NUMBER_PLACES = frozenset(
    # A stream's events hold the whole reply under `response` or `message`.
    (*envelope, *filter(None, parent.split(".")), name)
    for parents, names in _NUMBERS_BY_PARENT.items()
    for parent in parents.split(" ")
    for name in names.split()
    for envelope in ((), ("response",), ("message",))
)
"""The keys that lead to each number that stays: places, times, usage, sampling settings, and a reply's stop token."""

CHOICE_FIELDS = _listed(
    """
    type object role status finish_reason stop_reason done_reason reason tool_choice mode effort reasoning_effort
    summary keep verbosity truncation service_tier phase detail code include reasoning_format
    """
)
"""Their values stay if they are among `CHOICES`."""

_CHOICES = _listed(
    """
    system developer user assistant tool function model
    stop length tool_calls function_call content_filter error abort server_interrupted model_length repetition
    end_turn stop_sequence tool_use max_tokens max_output_tokens model_context_window_exceeded pause_turn refusal
    completed incomplete in_progress failed cancelled queued
    auto none required any allowed_tools minimal low medium high xhigh max all enabled disabled adaptive default
    concise detailed ephemeral commentary final_answer deepseek reasoning.encrypted_content
    chat.completion chat.completion.chunk text_completion response message raw_message_tokens
    text input_text output_text reasoning reasoning_text summary_text reasoning.text thinking redacted_thinking
    image image_url input_image input_audio file input_file document base64 url item_reference
    tool_result server_tool_use function_call_output custom custom_tool_call custom_tool_call_output namespace
    web_search web_search_call tool_search local_shell local_shell_call mcp_call mcp_approval_request
    json_object json_schema
    message_start message_delta message_stop content_block_start content_block_delta content_block_stop ping
    text_delta thinking_delta signature_delta input_json_delta
    api_error server_error invalid_request_error not_found_error rate_limit_error overloaded_error
    authentication_error context_length_exceeded BadRequestError NotFoundError InternalServerError
    """
)
_RESPONSE_STATES = "created in_progress completed incomplete failed"
_RESPONSE_PARTS = """
    output_item content_part reasoning_part reasoning_summary_part output_text refusal reasoning reasoning_text
    reasoning_summary_text function_call_arguments custom_tool_call_input
"""
CHOICES = _CHOICES.union(
    (f"response.{state}" for state in _RESPONSE_STATES.split()),
    (f"response.{part}.{step}" for part in _RESPONSE_PARTS.split() for step in ("added", "delta", "done")),
)

DATA_FIELDS = _listed("arguments action operation metadata user safety_identifier prompt_cache_key cache_salt")
"""They hold the user's or the model's own JSON, whose keys and numbers are replaced too."""
SCHEMA_FIELDS = _listed("parameters input_schema schema guided_json json")
BLOB_FIELDS = _listed("url image_url data file_data signature encrypted_content")
APART_FIELDS = _listed("system instructions description prompt prompt_text input_messages")
"""Their text is often public, so it shares no stand-in with any other."""

FIELDS = _listed(
    """
    model messages input tools stream stream_options include_usage continuous_usage_stats parallel_tool_calls strict
    stop stop_sequences stop_sequence include_stop_str_in_output ignore_eos skip_special_tokens store background
    include_reasoning return_token_ids enable_response_messages return_output_ids_in_sglext return_input_ids_in_sglext
    chat_template_kwargs enable_thinking preserve_thinking clear_thinking add_generation_prompt continue_final_message
    response_format json_schema structured_outputs output_config format previous_response_id disable_parallel_tool_use
    id call_id item_id tool_call_id tool_use_id name namespace function custom tool_calls function_call is_error
    content text refusal reasoning reasoning_content reasoning_details thinking partial_json annotations cache_control
    source media_type file filename input_audio
    choices delta message content_block item part response output output_messages incomplete_details done
    error error_message param system_fingerprint timings
    usage prompt_tokens_details completion_tokens_details input_tokens_details output_tokens_details
    token_ids prompt_token_ids tokens sglext input_ids output_ids
    """
).union(*NUMBER_PLACES, CHOICE_FIELDS, DATA_FIELDS, SCHEMA_FIELDS, BLOB_FIELDS, APART_FIELDS)
"""The fields of the APIs. Any other is left out with all that it holds, as logprobs and `__verbose` are."""

SCHEMA_MAPS = _listed("properties patternProperties $defs definitions")
SCHEMA_PARTS = _listed("items prefixItems additionalProperties anyOf oneOf allOf not")
SCHEMA_DATA = _listed("type required enum const default nullable")
SCHEMA_PROSE = _listed("description title")

MODEL_FAMILY = re.compile(
    r"(?:kimi|moonshot(?:ai)?|qwen|qwq|deepseek|glm|gpt|oss|gemma|minimax|magistral|mi[sx]tral(?:ai)?|ministral"
    r"|devstral|codestral|llama|smollm|nemotron|granite|hermes|phi|olmo|claude|swarm|lab)(?:[kmrv]?\d{1,2})?",
    re.IGNORECASE,
)
MODEL_VARIANT = re.compile(
    r"ai|instruct|it|chat|base|coder?|thinking|reasoning|distill|next|flash|air|mini|small|medium|large|preview|exp"
    r"|terminus|vl|tiny|latest|awq|gptq|gguf|(?:int|fp|bf|nvfp|mxfp)\d{1,2}|[aekmqrv]?\d{1,4}[bkmt]?|[kms]",
    re.IGNORECASE,
)
"""With `MODEL_FAMILY`, the words of a model's name that stay."""

VERSION = re.compile(
    r"(?:vllm-|v)?\d{1,3}\.\d{1,3}(?:\.\d{1,3})?(?:\.?(?:rc|dev|post)\d{1,4})*|b\d{1,6}(?=-|\Z)-?|fp_ollama"
)
"""The beginning of a version or a fingerprint. What follows it may name a private build."""

RECORD_KINDS = _listed("run proxy client capture check isolate parity kimi-code mini-swe-agent claude-code codex")
