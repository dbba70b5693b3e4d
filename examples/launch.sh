#!/bin/sh
# Calls the service with curl: one launch as JSON, and one from files. A mismatch or an error ends the script.
set -eu
cd "$(dirname "$0")/../kernels/vector_add"

launch() {
    curl -sS --fail-with-body "${LAUNCHBAY_URL:-http://127.0.0.1:8000}/launch" \
        -H "Authorization: Bearer ${LAUNCHBAY_KEY:-}" "$@"
    echo
}

# "strict" turns a mismatch into HTTP 422, which --fail-with-body turns into an exit status.
launch -d '{
  "source": "__global__ void square(float* x) { x[threadIdx.x] *= x[threadIdx.x]; }",
  "threads": 3,
  "args": {"x": [1, 2, 3]},
  "expect": {"x": [1, 4, 9]},
  "strict": true
}'

# Code needs no JSON escaping as a part of its own. Any other part, such as -F a=@a.npy, is an array.
launch -F source=@add.cu --form-string request='{
  "threads": 3,
  "args": {"a": [1, 2, 3], "b": [4, 5, 6], "c": {"shape": [3], "empty": true}, "n": 3},
  "expect": {"c": [5, 7, 9]},
  "strict": true
}'
