#pragma once

#include "data/dataset.h"
#include "data/input_format.h"

namespace flashcaps::data {

// Either can be made from the other.
inline bool is_grey_or_rgb(int64_t channels) { return channels == 1 || channels == 3; }

// What brings any image to a model's input. Training, evaluation and prediction all go through it.
struct Preprocessing : InputFormat {
  Geometry geometry() const { return {{height, width}, resize}; }

  bool takes_channels(int64_t given) const {
    return given == channels || (!takes_signals() && is_grey_or_rgb(given) && is_grey_or_rgb(channels));
  }
  // Throws unless the model can take these channels. `name` is for the message.
  void require_channels(const ImageFacts& image, const std::string& name) const;
  void require_channels(const Dataset& dataset, const Subset& subset) const;

  // -> float [channels,height,width], in 0..1 for images like those of training. A signal keeps its values.
  at::Tensor operator()(const Picture& picture) const;
};

// For a model trained on these images: their channels, colour if any is in colour, and their range.
Preprocessing preprocessing_for(const Subset& training, const Geometry& geometry);

bool has_deep_images(const Subset& images);
// Whether at least half the pixels of the deep ones among these images lie within a Preprocessing's `range`.
bool suits_most_pixels(const std::vector<double>& range, const Subset& images);

// Warns if images are on another scale than the model's, which would give wrong answers in silence.
class RangeWatch {
 public:
  explicit RangeWatch(const Preprocessing& preprocessing) : range_(preprocessing.range) {}
  void add(const ImageFacts& image);
  void report() const;

 private:
  std::vector<double> range_;
  double low_ = INFINITY;  // On the model's scale.
  double high_ = -INFINITY;
};

}  // namespace flashcaps::data
