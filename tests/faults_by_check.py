"""The check that should catch each planted fault, going by what that check promises."""

FAULTS_BY_CHECK = {
    "workload": ["position-off-by-one-at-chunk,max_num_batched_tokens=2"],
    "logprobs": [
        "running-sum-absurd",
        "running-sum-counts-first-token-twice",
        "logprob-nan-under-top-k",
    ],
    "penalties": [
        "penalties-ignored-when-sampling",
        "penalties-in-other-order",
        "presence-penalty-counts-prompt",
        "penalty-counts-neighbours-last-token",
    ],
    "sampling": [
        "temperature-10-percent-high",
        "temperature-10-percent-low",
        "temperature-from-wrong-row",
        "top-p-from-wrong-row",
        "min-p-ignored",
        "top-p-drops-crossing-token",
        "noise-in-half-precision",
    ],
    "independent-samples": ["samples-share-a-seed", "shared-block-not-copied"],
    "beam-search": ["beams-duplicated", "beam-from-wrong-parent", "beams-worst-first"],
    "stopping": [
        "min-tokens-ignored",
        "ids-left-after-stop-string",
        "first-listed-stop-string-wins",
        "end-of-sequence-ignored",
        "one-token-request-returned-twice",
    ],
    "different-seeds": ["seed-constant"],
    "batch-repeatability": ["seed-ignored"],
    "batch-invariance": ["penalty-leaks-to-neighbour"],
    "order-invariance": ["top-k-from-wrong-row"],
    "neighbour-invariance": ["seed-disturbed-by-unseeded-neighbour"],
    "chunk-invariance": [
        "positions-restart-at-chunk",
        "position-off-by-one-at-chunk",
        "chunk-blind-to-earlier-ones",
        "prompt-over-budget-skips-a-token",
        "logprobs-shifted-by-chunking",
    ],
    "seeded-chunk-invariance": ["chunk-uses-random-numbers"],
    "preemption-invariance": [
        "preemption-loses-first-token",
        "preemption-uses-random-numbers",
        "logprobs-shifted-by-preemption",
        # It touches too few tokens for `sampling`, and shows only where slots change hands often.
        "top-k-left-in-reused-slot",
    ],
    "prefix-cache-invariance": ["prefix-key-ignores-earlier-blocks", "evicted-prefix-still-found"],
    "speculation-invariance": [
        "wrong-draft-accepted",
        "rejected-token-left-in-cache",
        "drafted-logprob-zero",
    ],
    "speculation-sampling": ["rejection-draws-from-whole-distribution"],
    "speculation-stopping": ["draft-runs-past-max-tokens", "draft-runs-past-stop"],
    "launch-repeatability": ["seed-mixed-with-process-id"],
}
