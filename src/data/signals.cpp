#include "data/signals.h"

#include <ATen/ATen.h>

#include <bit>
#include <numeric>
#include <regex>

#include "base/hash.h"
#include "base/host.h"
#include "ops/support.h"

namespace flashcaps::data {
namespace {

struct Extent {
  int64_t length = 0;  // 0 if it cannot be read. It then has one window, whose reading says why.
  int64_t rate = 0;
};

struct Window {
  int64_t recording;
  int64_t first;
  int64_t length;
  bool is_alone;
};

std::vector<Extent> extents_of(const ImageSource& source) {
  std::vector<Extent> extents(source.count);
  ops::parallel_for(source.count, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      check_interrupt();
      try {
        const Recording recording = source.recording(index);
        extents[index] = {recording.length, recording.rate};
      } catch (const Error&) {
        extents[index] = {};
      }
    }
  });
  return extents;
}

// As many as come nearest to the length, from its start to its end. One alone is the middle.
std::vector<Window> cut(const std::vector<Extent>& extents, int64_t window) {
  std::vector<Window> windows;
  for (int64_t index = 0; index < std::ssize(extents); ++index) {
    const int64_t length = extents[index].length, spare = std::max<int64_t>(0, length - window);
    const int64_t count = std::max<int64_t>(1, (length + window / 2) / window);
    for (int64_t at = 0; at < count; ++at)
      windows.push_back({index, count == 1 ? spare / 2 : spare * at / (count - 1), length - spare, count == 1});
  }
  return windows;
}

ImageSource source_of_windows(const ImageSource& recordings, const std::vector<Window>& all, int64_t rate) {
  const auto windows = std::make_shared<const std::vector<Window>>(all);
  const auto whole = std::make_shared<const ImageSource>(recordings);
  ImageSource source{.count = std::ssize(all), .folder = whole->folder, .may_skip = whole->may_skip};
  source.name = [=](int64_t index) {
    const auto [recording, first, length, is_alone] = (*windows)[index];
    return whole->name(recording) + (is_alone ? "" : fmt::format("[{}:{}]", first, first + length));
  };
  source.stamp = [=](int64_t index) {
    const std::array span{(*windows)[index].first, (*windows)[index].length, rate};
    return hash_bytes(bytes_of(span.data(), span.size()), whole->stamp((*windows)[index].recording));
  };
  source.read = [=](int64_t index, int64_t /*wanted_side*/) {
    const Window& window = (*windows)[index];
    const Recording recording = whole->recording(window.recording);
    const std::string name = whole->name(window.recording);
    if (recording.length == 0) throw Error("{} holds no values", name);
    if (rate > 0 && recording.rate > 0 && recording.rate != rate)
      throw Error("{} has {} values a second, and the model takes {}; resample it", name, recording.rate, rate);
    const at::Tensor values = recording.read(window.first, window.length);
    io::require_image_shape(name, 1, window.length, values.size(1));
    return io::Image{.pixels = values.unsqueeze(0), .full_size = {1, window.length}, .is_signal = true};
  };
  if (whole->file) source.file = [=](int64_t index) { return whole->file((*windows)[index].recording); };
  source.holds_windows = true;
  return source;
}

// A signal of a second or so of sound is one event, and stays whole. Longer recordings are taken to be alike
// throughout. Their windows are as long as still gives a few thousand of them.
int64_t choose_window(std::vector<int64_t> lengths) {
  constexpr int64_t kLongestWhole = 20'000;
  constexpr int64_t kWantedWindows = 2000;
  std::ranges::sort(lengths);
  if (lengths[lengths.size() / 2] > kLongestWhole) {
    const int64_t fitting = std::reduce(lengths.begin(), lengths.end()) / kWantedWindows;
    return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(fitting, 2048, 16'384)));
  }
  // A few long ones must not make all others slow.
  return std::clamp(std::min(lengths.back(), 3 * lengths[lengths.size() * 9 / 10] / 2), kShortestWindow, kLongestWhole);
}

// Other data may have other recordings of the same names, so a group's name also tells its recording's contents.
std::string group_of_recording(const ImageSource& source, int64_t index) {
  constexpr int64_t kSampled = 1024;
  const Recording recording = source.recording(index);
  const at::Tensor middle = recording.read(recording.length / 2, std::min(kSampled, recording.length / 2)).contiguous();
  const uint64_t digest = hash_bytes(bytes_of(middle.const_data_ptr<float>(), middle.numel()), recording.length);
  return fmt::format("{}#{:06x}", source.name(index), digest & 0xFFFFFF);
}

const std::regex& window_suffix() {
  static const std::regex suffix(R"(\[(\d+):\d+\]$)");
  return suffix;
}

}  // namespace

SignalFormat asked_format(const Geometry& geometry, const ReadOptions& options) {
  return {geometry.size.height == 1 ? geometry.size.width : 0, options.remembered.rate};
}

bool holds_signals(const ImageSource& source, const ReadOptions& options) {
  if (options.expects == Expected::kSignals && !source.recording)
    throw Error("the model takes signals, and {} is an image", source.name(0));
  return source.recording && options.expects != Expected::kImages;
}

ImageSource windows_of(const ImageSource& recordings, const SignalFormat& format) {
  return source_of_windows(recordings, cut(extents_of(recordings), format.window), format.rate);
}

std::string recording_of(const std::string& window) { return std::regex_replace(window, window_suffix(), ""); }

bool continues_a_recording(const std::string& window) {
  std::smatch parts;
  return std::regex_search(window, parts, window_suffix()) && parts[1] != "0";
}

SignalFormat cut_into_windows(Catalog& catalog, SignalFormat format) {
  if (catalog.targets)
    throw Error("signals are learnt with one label or several, and not yet for the task {}",
                catalog.targets->settled.task);
  std::vector<std::vector<Extent>> extents(catalog.sources.size());
  std::ranges::transform(catalog.sources, extents.begin(), extents_of);
  std::vector<int64_t> lengths;
  std::string has_the_rate = "the model takes";
  const bool has_training = std::ranges::count(catalog.entries, Role::kTrain, &Catalog::Entry::role) > 0;
  for (const Catalog::Entry& entry : catalog.entries) {
    const auto [length, rate] = extents[entry.source][entry.index];
    if (length > 0 && (entry.role == Role::kTrain || !has_training)) lengths.push_back(length);
    if (rate == 0 || rate == format.rate) continue;
    const std::string name = catalog.sources[entry.source].name(entry.index);
    if (format.rate > 0)
      throw Error("{} has {} values a second, and {} {}; resample all to one rate", name, rate, has_the_rate,
                  format.rate);
    std::tie(format.rate, has_the_rate) = std::pair(rate, name + " has");
  }
  if (format.window == 0) format.window = lengths.empty() ? kShortestWindow : choose_window(lengths);

  std::vector<std::vector<Window>> windows;
  windows.reserve(extents.size());
  for (const std::vector<Extent>& of_source : extents) windows.push_back(cut(of_source, format.window));
  const bool is_cut = !std::ranges::equal(windows, extents, {}, std::ranges::size, std::ranges::size);
  std::vector<Catalog::Entry> entries;
  for (Catalog::Entry entry : catalog.entries) {
    const std::vector<Window>& all = windows[entry.source];
    if (is_cut && entry.group < 0 && extents[entry.source][entry.index].length > 0)
      entry.group = catalog.groups.number_of(group_of_recording(catalog.sources[entry.source], entry.index));
    for (const Window& window : std::ranges::equal_range(all, entry.index, {}, &Window::recording))
      entries.emplace_back(entry).index = static_cast<int32_t>(&window - all.data());
  }
  catalog.entries = std::move(entries);
  if (is_cut) catalog.possible_ids.clear();
  for (size_t at = 0; at < windows.size(); ++at)
    catalog.sources[at] = source_of_windows(catalog.sources[at], windows[at], 0);
  return format;
}

}  // namespace flashcaps::data
