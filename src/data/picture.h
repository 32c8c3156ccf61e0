#pragma once

#include "data/value_range.h"
#include "io/image.h"

namespace flashcaps::data {

// Images of up to this side keep their size if they all share it.
inline constexpr int64_t kLargestKeptSide = 64;

// The types that all others are brought to. A signal has floats, in its own units. Caches store these numbers.
enum class Depth : uint8_t { k8Bit, k16Bit, kInteger, kFloat, kSignal };
at::ScalarType scalar_type(Depth depth);

// Pixels as their reader gives them -> those of a Picture.
at::Tensor at_depth(const at::Tensor& pixels, Depth depth);

// What is known of an image as it was read, whatever size it is then given.
struct ImageFacts {
  uint64_t digest;         // Equal for equal pixels, whatever their type or file format.
  uint64_t source_digest;  // The same; but for an image that is large enough to be shrunk in decoding, its file's.
  ValueRange values;
  uint16_t height;
  uint16_t width;
  uint16_t channels;
  Depth depth;
  io::Alpha alpha;

  bool is_signal() const { return depth == Depth::kSignal; }
  // Whatever size a model takes, it is stored as it is.
  bool keeps_its_size() const { return is_signal() || std::max(height, width) <= kLargestKeptSide; }
};

struct Picture {
  at::Tensor pixels;  // [height,width,channels], of its depth's type.
  ImageFacts facts;
};

// The value of white by convention.
double usual_white(const ImageFacts& image);

// Throws if a value is not finite. `name` is for the message.
Picture to_picture(const io::Image& image, const std::string& name);

// The size that a model takes, and how other proportions are fitted to it: "stretch", "crop" or "pad".
struct Geometry {
  ImageSize size;
  std::string resize;

  int64_t longer_side() const { return std::max(size.height, size.width); }
  // [H,W,C] -> [height,width,C] of the same type; for "pad" it is still to be padded. Doing it twice changes nothing. A
  // signal stays as it is.
  at::Tensor fit(const at::Tensor& pixels) const;
};

// Whether an image is so much longer than this input, as a signal is, that little of it would be left.
bool would_squeeze(const ImageSize& image, const ImageSize& input);

// Pads with zeros, or crops, about the centre. [...,H,W] -> [...,height,width]
at::Tensor centred(const at::Tensor& planes, const ImageSize& size);

}  // namespace flashcaps::data
