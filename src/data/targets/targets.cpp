#include "data/targets/targets.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <charconv>

#include "base/hash.h"

namespace flashcaps::data {

Mask Mask::of(const at::Tensor& values) {
  Mask mask{{values.size(0), values.size(1)}};
  const at::Tensor dense = values.contiguous();
  const int32_t* end = dense.const_data_ptr<int32_t>() + dense.numel();
  for (const int32_t *first = dense.const_data_ptr<int32_t>(), *next = first; first != end; first = next) {
    while (next != end && *next == *first) ++next;
    mask.runs.push_back({static_cast<int32_t>(next - first), *first});
  }
  return mask;
}

at::Tensor Mask::pixels() const {
  at::Tensor all = at::empty({size.height, size.width}, at::kShort);
  for (auto* to = all.data_ptr<int16_t>(); const Run& run : runs)
    to = std::fill_n(to, run.length, static_cast<int16_t>(run.value));
  return all;
}

at::Tensor Mask::pixels(const ImageSize& wanted) const {
  if (wanted == size) return pixels();
  const at::Tensor all = pixels();
  at::Tensor resized = at::empty({wanted.height, wanted.width}, at::kShort);
  std::vector<int64_t> columns(wanted.width);
  for (int64_t x = 0; x < wanted.width; ++x) columns[x] = (2 * x + 1) * size.width / (2 * wanted.width);
  auto* to = resized.data_ptr<int16_t>();
  for (int64_t y = 0; y < wanted.height; ++y) {
    const int16_t* row = all.const_data_ptr<int16_t>() + (2 * y + 1) * size.height / (2 * wanted.height) * size.width;
    for (const int64_t column : columns) *to++ = row[column];
  }
  return resized;
}

bool Targets::has(int32_t list, int32_t output) const {
  return numbers.empty() ? std::ranges::count(masks[list].runs, output, &Mask::Run::value) > 0
                         : !std::isnan(numbers[list][output]);
}

std::string Targets::text(int32_t list) const {
  if (numbers.empty()) return "marked in " + masks[list].name;
  std::vector<std::string> values;
  for (const float value : numbers[list]) values.push_back(std::isnan(value) ? "" : fmt::format("{}", value));
  return fmt::format("{}", fmt::join(values, "|"));
}

uint64_t Targets::digest(int32_t list) const {
  return hash_bytes(numbers.empty() ? bytes_of(masks[list].runs.data(), masks[list].runs.size())
                                    : bytes_of(numbers[list].data(), numbers[list].size()));
}

at::Tensor Targets::batch(std::span<const int32_t> lists) const {
  std::vector<at::Tensor> each(lists.size());
  std::ranges::transform(lists, each.begin(), [&](int32_t list) {
    return numbers.empty() ? masks[list].pixels(mask_size) : at::tensor(numbers[list]);
  });
  return at::stack(each);
}

std::vector<Tile> tiles_of(const ImageSize& image, int64_t side) {
  const auto spans_of = [&](int64_t length) {
    const int64_t count = side > 0 ? std::max<int64_t>(1, (2 * length + side) / (2 * side)) : 1;
    const int64_t margin = side / 16;
    std::vector<std::pair<Tile::Span, Tile::Span>> spans;
    for (int64_t at = 0; at < count; ++at) {
      const int64_t first = at * length / count, core = (at + 1) * length / count - first;
      const int64_t whole = std::min(length, core + 2 * std::max<int64_t>(margin, 0));
      spans.push_back({{std::clamp<int64_t>(first - margin, 0, length - whole), whole}, {first, core}});
    }
    return spans;
  };
  std::vector<Tile> tiles;
  for (const auto& [rows, core_rows] : spans_of(image.height)) {
    for (const auto& [columns, core_columns] : spans_of(image.width))
      tiles.push_back({rows, columns, core_rows, core_columns});
  }
  return tiles;
}

std::optional<int32_t> mask_value(const std::string& name) {
  const bool is_colour = name.size() == 7 && name.starts_with('#');
  int32_t value = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + (is_colour ? 1 : 0), end, value, is_colour ? 16 : 10);
  if (stop != end || error != std::errc()) return std::nullopt;
  return !is_colour ? value : value == (value & 0xFF) * 0x010101 ? value & 0xFF : kColour + value;
}

}  // namespace flashcaps::data
