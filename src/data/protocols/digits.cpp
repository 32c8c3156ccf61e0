#include <ATen/ATen.h>

#include "base/random.h"
#include "data/batches.h"
#include "data/protocols/protocols.h"
#include "ops/support.h"

namespace flashcaps::data {
namespace {

constexpr int64_t kDigitSide = 28;

// Its images are [N,28,28,1]. Of the training split, the last twelfth validates: 5,000 of MNIST.
Generated read_digits(const io::Path& source) {
  const Preprocessing grey{{1, kDigitSide, kDigitSide, "stretch"}};
  const Dataset dataset = load_dataset(source, {.geometry = grey.geometry(), .strict = true});
  if (dataset.own_split("train") == nullptr || dataset.own_split("test") == nullptr || dataset.has_several_labels())
    throw Error("{} needs a train and a test split, with one label an image, as MNIST has", source.string());
  Generated digits{dataset.classes};
  for (const char* name : {"train", "test"}) {
    const Subset all = Subset::whole(dataset.splits.at(name));
    grey.require_channels(dataset, all);
    const Batch batch = load_batch(*all.split, all.rows, grey);
    digits.splits[name] = {batch.images.mul(255).round().to(at::kByte).view({-1, kDigitSide, kDigitSide, 1}),
                           batch.labels};
  }
  const auto [images, labels, groups] = digits.splits["train"];
  const int64_t kept = images.size(0) * 11 / 12;
  digits.splits["train"] = {images.slice(0, 0, kept), labels.slice(0, 0, kept)};
  digits.splits["val"] = {images.slice(0, kept), labels.slice(0, kept)};
  return digits;
}

int64_t copies_in(const std::string& split, const Copies& copies) {
  return split == "train" ? copies.train : split == "val" ? copies.val : copies.test;
}

// Draws one digit into a frame, as affine_digits() has it.
void draw_warped(const uint8_t* digit, uint8_t* frame, int64_t side, const Random& random) {
  const double angle = random["rotate"].between(-20, 20) * std::numbers::pi / 180;
  const double shear = random["shear"].between(-0.2, 0.2);
  const double wide = random["width"].between(0.8, 1.2);
  const double tall = random["height"].between(0.8, 1.2);
  // Rotate, shear, then scale. The rows give x and y.
  const double cos = std::cos(angle);
  const double sin = std::sin(angle);
  const std::array<std::array<double, 2>, 2> matrix{
      {{wide * (cos + shear * sin), wide * (shear * cos - sin)}, {tall * sin, tall * cos}}};
  std::array<double, 2> shift{};
  for (int axis = 0; axis < 2; ++axis) {
    double least = INFINITY;
    double most = -INFINITY;
    for (int64_t pixel = 0; pixel < kDigitSide * kDigitSide; ++pixel) {
      if (digit[pixel] == 0) continue;
      const auto [y, x] = std::div(pixel, kDigitSide);
      const double place = matrix[axis][0] * static_cast<double>(x) + matrix[axis][1] * static_cast<double>(y);
      least = std::min(least, place);
      most = std::max(most, place);
    }
    if (least <= most) shift[axis] = random["shift"][axis].between(-least, static_cast<double>(side - 1) - most);
  }
  const auto ink = [&](double x, double y) {
    return x < 0 || y < 0 || x >= kDigitSide || y >= kDigitSide ? 0. : digit[static_cast<int>(y * kDigitSide + x)];
  };
  for (int64_t pixel = 0; pixel < side * side; ++pixel) {
    const auto [row, column] = std::div(pixel, side);
    const double to_x = static_cast<double>(column) - shift[0];
    const double to_y = static_cast<double>(row) - shift[1];
    const double x = (matrix[1][1] * to_x - matrix[0][1] * to_y) / (wide * tall);
    const double y = (matrix[0][0] * to_y - matrix[1][0] * to_x) / (wide * tall);
    if (x <= -1 || y <= -1 || x >= kDigitSide || y >= kDigitSide) continue;
    const double left = std::floor(x);
    const double top = std::floor(y);
    const auto across = [&](double line) {
      return ink(left, line) + (x - left) * (ink(left + 1, line) - ink(left, line));
    };
    frame[pixel] = static_cast<uint8_t>(std::lround(across(top) + (y - top) * (across(top + 1) - across(top))));
  }
}

void add_at(const uint8_t* digit, uint8_t* frame, int64_t side, const Random& random) {
  uint8_t* corner = frame + random["y"].below(side - kDigitSide + 1) * side + random["x"].below(side - kDigitSide + 1);
  for (int64_t y = 0; y < kDigitSide; ++y) {
    for (int64_t x = 0; x < kDigitSide; ++x)
      corner[y * side + x] = std::min(255, corner[y * side + x] + digit[y * kDigitSide + x]);
  }
}

// `copies` frames for each digit in turn, so that a small set is the start of a large one.
at::Tensor draw_frames(const at::Tensor& digits, int64_t copies, int64_t side,
                       const std::function<void(int64_t index, uint8_t* frame)>& draw) {
  at::Tensor frames = at::zeros({copies * digits.size(0), side, side, 1}, at::kByte);
  auto* first = frames.data_ptr<uint8_t>();
  ops::parallel_for(frames.size(0), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) draw(index, first + index * side * side);
  });
  return frames;
}

const uint8_t* digit_at(const at::Tensor& digits, int64_t index) {
  return digits.const_data_ptr<uint8_t>() + index % digits.size(0) * kDigitSide * kDigitSide;
}

}  // namespace

Generated affine_digits(const io::Path& source, const Copies& copies) {
  constexpr int64_t kSide = 40;
  constexpr int64_t kMargin = (kSide - kDigitSide) / 2;
  Generated generated = read_digits(source);
  int64_t first_group = 0;
  for (auto& [name, split] : generated.splits) {
    const at::Tensor digits = split.images;
    const int64_t count = copies_in(name, copies);
    const Random random = Random(0)["affine"][name];
    split.images = name == "train" ? at::constant_pad_nd(digits, {0, 0, kMargin, kMargin, kMargin, kMargin})
                                   : draw_frames(digits, count, kSide, [&](int64_t index, uint8_t* frame) {
                                       draw_warped(digit_at(digits, index), frame, kSide, random[index]);
                                     });
    split.labels = split.labels.repeat(count);
    split.groups = at::arange(first_group, first_group + digits.size(0)).repeat(count);
    first_group += digits.size(0);
  }
  return generated;
}

Generated overlapping_digits(const io::Path& source, const Copies& copies) {
  constexpr int64_t kSide = 36;
  Generated generated = read_digits(source);
  const int64_t classes = std::ssize(generated.classes);
  for (auto& [name, split] : generated.splits) {
    const at::Tensor digits = split.images;
    const int64_t count = digits.size(0);
    if (count == 0 || (split.labels == split.labels[0]).all().item<bool>())
      throw Error("overlapping needs two or more classes in each split, and {} has too few images", source.string());
    const auto* labels = split.labels.const_data_ptr<int64_t>();
    const at::Tensor present = at::zeros({copies_in(name, copies) * count, classes}, at::kByte);
    auto* marks = present.data_ptr<uint8_t>();
    const Random random = Random(0)["overlap"][name];
    split.images = draw_frames(digits, copies_in(name, copies), kSide, [&](int64_t index, uint8_t* frame) {
      const int64_t own = index % count;
      int64_t partner = own;
      for (int64_t draw = 0; labels[partner] == labels[own]; ++draw)
        partner = random[index]["partner"][draw].below(count);
      for (const int64_t digit : {own, partner}) {
        add_at(digit_at(digits, digit), frame, kSide, random[index][digit]);
        marks[index * classes + labels[digit]] = 1;
      }
    });
    split.labels = present;
  }
  return generated;
}

}  // namespace flashcaps::data
