// The kernels are one module. `python .ci/kernels.py --write` compiles it to all.ptx.

#include "common.cuh"

#include "attention.cu"
#include "broadcast.cu"
#include "copy.cu"
#include "depthwise.cu"
#include "dropout.cu"
#include "elementwise.cu"
#include "linear_recurrence.cu"
#include "norms.cu"
#include "rows.cu"
#include "segments.cu"
#include "softmax.cu"
#include "sums.cu"
#include "top_k.cu"
#include "update.cu"

// These use those above, and each other.
#include "cross_entropy.cu"
#include "paths.cuh"
#include "crf.cu"
#include "ctc.cu"
#include "phase.cuh"
#include "cells.cuh"
#include "norm_cells.cuh"
#include "recurrence.cu"
