// The format of the UCR and UEA archives: lines that start with @ describe the file, and after @data each line is one
// signal, "1,2,3:4,5,6:label". Colons part its channels, and ? stands for a missing value.
#include <charconv>
#include <cmath>
#include <ranges>

#include "base/hash.h"
#include "base/text.h"
#include "io/array_formats.h"

namespace flashcaps::io {
namespace {

std::vector<std::string_view> pieces_of(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (const auto piece : text | std::views::split(separator)) pieces.emplace_back(piece.begin(), piece.end());
  return pieces;
}

std::vector<float> channel_values(std::string_view channel, const std::string& place) {
  std::vector<float> values;
  for (const std::string_view piece : pieces_of(channel, ',')) {
    const std::string text = trimmed(std::string(piece));
    double value = NAN;
    const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (text != "?" && (failure != std::errc() || end != text.data() + text.size()))
      throw Error("{}, has {:?} where a number belongs", place, text.substr(0, 40));
    values.push_back(static_cast<float>(value));
  }
  return values;
}

Array as_texts(const std::vector<std::string>& texts, const std::string& name) {
  const size_t width = std::ranges::max(texts, {}, &std::string::size).size();
  std::string padded;
  for (const std::string& text : texts) padded += text + std::string(width - text.size(), '\0');
  return dense_array({'S', static_cast<int64_t>(width)}, {std::ssize(texts)}, Bytes::own(padded), name);
}

}  // namespace

bool is_ts(std::string_view file) {
  return lower_case(std::string(file.substr(0, 1 << 20))).find("\n@data") != std::string::npos;
}

NamedArrays parse_ts(const Bytes& file, const std::string& name) {
  constexpr size_t kLongestLabel = 1000;
  std::vector<std::vector<float>> channels;  // Of all signals in turn.
  std::vector<std::string> labels;
  size_t signals = 0, longest = 0, values = 0;
  bool has_labels = false, is_in_data = false;
  for (int64_t number = 0; const std::string_view given : pieces_of(file.view, '\n')) {
    const std::string line = trimmed(std::string(given)), place = fmt::format("{}, line {}", name, ++number);
    if (line.empty() || line.starts_with('#') || line.starts_with('%')) continue;
    if (!is_in_data) {
      const std::string field = lower_case(line);
      const auto is_true = [&](const char* key) {
        return field.starts_with(key) && field.find("true") == field.find_first_not_of(" \t", strlen(key));
      };
      if (is_true("@timestamps"))
        throw Error("{} has time stamps, which are not read; save evenly spaced values", name);
      if (is_true("@targetlabel"))
        throw Error("{} has numbers to learn, and signals are learnt only with classes", name);
      has_labels |= is_true("@classlabel");
      is_in_data = field == "@data";
      continue;
    }
    std::vector<std::string_view> fields = pieces_of(line, ':');
    if (has_labels) {
      labels.push_back(trimmed(std::string(fields.back())));
      fields.pop_back();
      if (fields.empty() || labels.back().empty() || labels.back().size() > kLongestLabel)
        throw Error("{}, has no label", place);
    }
    if (signals > 0 && fields.size() * signals != channels.size())
      throw Error("{}, has {} channels where the first signal has {}", place, fields.size(), channels.size() / signals);
    for (const std::string_view field : fields) {
      longest = std::max(longest, channels.emplace_back(channel_values(field, place)).size());
      values += channels.back().size();
    }
    ++signals;
  }
  if (values == 0) throw Error("{} holds no signals", name);
  if (longest * channels.size() > 1000 * values)
    throw Error("{} has signals of which one is a thousand times as long as most; cut it", name);
  std::string padded;
  for (std::vector<float>& channel : channels) {
    channel.resize(longest, NAN);
    padded += bytes_of(channel.data(), channel.size());
  }
  const auto count = static_cast<int64_t>(signals);
  NamedArrays arrays{
      {"x", dense_array({'f', sizeof(float)}, {count, std::ssize(channels) / count, static_cast<int64_t>(longest)},
                        Bytes::own(std::move(padded)), name)}};
  if (has_labels) arrays["y"] = as_texts(labels, name);
  return arrays;
}

}  // namespace flashcaps::io
