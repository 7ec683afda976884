# Fails a pull request unless its quantised model is proved close to the original.
# Copy this to .github/workflows/, and set the four values under `env`. See docs/evaluating.md.
name: quantisation gate

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  BOUNDLM: git+https://example.org/boundlm.git@COMMIT # where you got boundlm, and which commit
  ORIGINAL: HuggingFaceTB/SmolLM2-135M-Instruct
  QUANTISED: models/smol-q8.gguf
  DOCUMENTS: data/unseen.jsonl

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Keep the compiled llama.cpp and the original model
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/pip/wheels
            ~/.cache/huggingface
          key: boundlm-${{ env.BOUNDLM }}-${{ env.ORIGINAL }}
      - name: Install boundlm
        run: pip install "boundlm[gguf] @ $BOUNDLM"
        env:
          CMAKE_ARGS: -DGGML_NATIVE=OFF -DLLAVA_BUILD=OFF # The next runner may have another processor.
      - name: Prove that the copy is close
        run: >-
          boundlm compare "$QUANTISED" "$ORIGINAL" "$DOCUMENTS" --out gate
          --require 'typical>=-0.05' --require 'agreement>=90%' --require 'kl<=0.05'
      - name: Keep the certificate and its report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: certificate
          path: gate
