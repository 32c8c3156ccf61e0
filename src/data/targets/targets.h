// What is known of images when that is more than their classes: numbers, masks, or which are faulty.
#pragma once

#include <ATen/core/Tensor.h>

#include "base/values.h"
#include "data/hints.h"

namespace flashcaps::data {

// A class for each pixel, or -1, in runs along the rows.
struct Mask {
  struct Run {
    int32_t length;
    int32_t value;
  };

  // values int32 [height,width]
  static Mask of(const at::Tensor& values);
  // -> int16 [height,width]; at another size, each pixel takes the one nearest to its centre.
  at::Tensor pixels() const;
  at::Tensor pixels(const ImageSize& wanted) const;
  bool empty() const { return runs.empty(); }

  ImageSize size{};
  std::vector<Run> runs;
  std::string name;  // Of its file.
};

// By the samples' `list`.
struct Targets {
  std::vector<std::string> names;           // Of the columns, or of the classes.
  std::vector<std::vector<float>> numbers;  // NaN where one is missing.
  std::vector<Mask> masks;                  // Of anomalies, only some images have one, and it is no target.
  ImageSize mask_size{};                    // In a batch.
  LayoutHints settled;                      // The task, and what its reader has decided.

  // Whether those are what a model learns from. Otherwise it is the samples' labels.
  bool are_learnt() const { return settled.task != "anomalies"; }
  bool has(int32_t list, int32_t output) const;
  std::string text(int32_t list) const;
  uint64_t digest(int32_t list) const;
  // float [B,columns], or int16 [B,height,width]
  at::Tensor batch(std::span<const int32_t> lists) const;
};

// A piece of an image. The tiles overlap, and each pixel is in the core of one.
struct Tile {
  struct Span {
    int64_t first, length;
  };
  Span rows, columns;
  Span core_rows, core_columns;  // Within the image, too.

  // As a tile of this one.
  Tile core() const {
    return {{core_rows.first - rows.first, core_rows.length},
            {core_columns.first - columns.first, core_columns.length}};
  }
  // [H,W,...] -> its part
  at::Tensor of(const at::Tensor& image) const {
    return image.narrow(0, rows.first, rows.length).narrow(1, columns.first, columns.length);
  }
};
// A `side` of 0 or less gives the whole image.
std::vector<Tile> tiles_of(const ImageSize& image, int64_t side);

// A mask's value as a number: a grey as itself, and a colour as kColour + 0xRRGGBB.
inline constexpr int32_t kColour = 1 << 24;
// From a class's name, "3" or "#ff0000". Nothing for other text.
std::optional<int32_t> mask_value(const std::string& name);

}  // namespace flashcaps::data
