#pragma once

#include <ATen/core/Tensor.h>

#include "io/files.h"

namespace flashcaps::search {

// A row for each query: the query, a wider gap, then its neighbours. Small images are enlarged by a whole factor, and
// bands other than RGB are averaged.
// images [queries,1 + neighbours,channels,height,width] in 0..1 -> uint8 [height,width,1 or 3]
at::Tensor draw_grid(const at::Tensor& images);

// The contents of its PNG file, with a mark by which is_grid_file() knows it for as long as nobody edits it.
std::string encode_grid(const at::Tensor& grid);
bool is_grid_file(const io::Path& path);

}  // namespace flashcaps::search
