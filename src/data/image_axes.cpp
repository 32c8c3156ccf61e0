#include "data/image_axes.h"

#include <fmt/ranges.h>

#include <cmath>

namespace flashcaps::data {
namespace {

constexpr int64_t kMostColourChannels = 4;
constexpr auto kNetworkAxes = "nchl";  // A network takes a signal as an image of one row.

std::optional<int64_t> square_side(int64_t values, int64_t channels) {
  const int64_t side = std::llround(std::sqrt(static_cast<double>(values) / static_cast<double>(channels)));
  return side > 1 && side * side * channels == values ? std::optional(side) : std::nullopt;
}

std::string without(std::string axes, char letter) {
  std::erase(axes, letter);
  return axes;
}

// Brings the axes to the order nhwc, adding those that are missing.
io::Array arranged(io::Array array, std::string axes) {
  std::vector<int64_t> order;
  std::ranges::replace(axes, 'l', 'w');
  for (const char letter : {'n', 'h', 'w', 'c'}) {
    if (axes.find(letter) == std::string::npos) {
      array = array.with_new_axis(array.rank());
      axes += letter;
    }
    order.push_back(static_cast<int64_t>(axes.find(letter)));
  }
  return array.permuted(order);
}

// "hwc" or "chw" for one image's three sides; empty if they do not tell.
std::string channel_order(int64_t first, int64_t middle, int64_t last, int64_t model_channels) {
  if ((last == model_channels) != (first == model_channels)) return last == model_channels ? "hwc" : "chw";
  if (std::min(first, last) <= kMostColourChannels) return last <= kMostColourChannels ? "hwc" : "chw";
  if ((first == middle) != (middle == last)) return first == middle ? "hwc" : "chw";
  return "";
}

std::string guess_axes(const std::vector<int64_t>& shape, const ReadOptions& options, const AxisHints& hints) {
  if (shape.size() == 2) return "hw";
  if (shape.size() == 3 && !hints.count) {
    if (shape[2] <= kMostColourChannels || shape[2] == options.model_channels) return "hwc";
    if (shape[0] == options.model_channels) return "chw";
  }
  bool count_last = hints.count_last &&
                    (shape.size() == 3 || !channel_order(shape[0], shape[1], shape[2], options.model_channels).empty());
  if (hints.count && (shape.front() == hints.count) != (shape.back() == hints.count))
    count_last = shape.back() == hints.count;
  const size_t first = count_last ? 0 : 1;
  const std::string image =
      shape.size() == 3 ? "hw"
                        : channel_order(shape[first], shape[first + 1], shape[first + 2], options.model_channels);
  if (image.empty()) return "";
  return count_last ? image + 'n' : 'n' + image;
}

// Rows that are square images, flattened.
io::Array unflattened(const io::Array& rows, const std::string& name, const ReadOptions& options,
                      const AxisHints& hints) {
  const std::string axes = without(options.given.axes.empty() ? options.remembered.axes : options.given.axes, 'n');
  const int64_t values = rows.shape[1];
  if (const auto side = square_side(values, 1))
    return arranged(rows.with_last_axis_as({*side, *side}), axes.size() < 2 ? "nhw" : 'n' + without(axes, 'c'));
  const auto side = square_side(values, 3);
  if (!side)
    throw Error(
        "{} has {} values an image, which is no square of grey or RGB pixels; save it as [count, height, width, "
        "channels], or if each row is a signal, pass --set axes=nl",
        name, values);
  if (axes.size() != 3 && !hints.planar) {
    throw Error(
        "{} has flattened colour images; pass --set axes=nhwc if a pixel's three values are together, or axes=nchw if "
        "each colour has its plane; or axes=nl if each row is a signal",
        name);
  }
  const std::string order = axes.size() == 3 ? axes : "chw";
  std::vector<int64_t> sides;
  for (const char letter : order) sides.push_back(letter == 'c' ? 3 : *side);
  return arranged(rows.with_last_axis_as(sides), 'n' + order);
}

// Rows of a length that no square image has, with values that pixels seldom have.
bool are_plainly_signals(const io::Array& rows) {
  if (square_side(rows.shape[1], 1) || square_side(rows.shape[1], 3)) return false;
  const io::Array first = rows.row(0);
  for (int64_t at = 0; at < first.shape[0]; ++at) {
    if (const double value = first.row(at).number(); value < 0 || (value > 1 && value != std::floor(value)))
      return true;
  }
  return false;
}

// By the axes that are given, or else by the channels and the axes that the model has learnt from.
io::Array as_signals(const io::Array& array, const std::string& name, const ReadOptions& options, std::string axes) {
  if (!array.type.is_number())
    throw Error("{} holds text, objects or complex numbers; signals must be real numbers", name);
  if (array.size() == 0) throw Error("{} holds no signals", name);
  const auto fits = [&](const std::string& tried) {
    const size_t channels = tried.find('c');
    return std::ssize(tried) == array.rank() && tried.find('l') != std::string::npos &&
           array.shape[tried.find('l')] > 1 && (tried != kNetworkAxes || array.shape[2] == 1) &&
           (channels == std::string::npos ? 1 : array.shape[channels]) == std::max<int64_t>(1, options.model_channels);
  };
  const std::string& learnt = options.remembered.axes;
  for (const std::string& tried :
       std::vector<std::string>{learnt, without(learnt, 'n'), "l", "nl", "cl", "lc", "ncl", "nlc", kNetworkAxes}) {
    if (axes.empty() && fits(tried)) axes = tried;
  }
  if (axes.empty()) {
    throw Error("{} has the shape {}, which is not that of signals{}; name its axes, such as with --set axes=ncl", name,
                array.shape, options.model_channels > 0 ? fmt::format(" of {} channels", options.model_channels) : "");
  }
  if (std::ssize(axes) != array.rank())
    throw Error("{} has the shape {}, which axes={} does not fit", name, array.shape, axes);
  return arranged(array, axes);
}

void require_numbers(const io::Array& array, const std::string& name, int64_t most_axes) {
  if (!array.type.is_number())
    throw Error("{} holds text, objects or complex numbers; images must be real numbers", name);
  if (array.size() == 0) throw Error("{} holds no images", name);
  if (array.rank() < 2 || array.rank() > most_axes) {
    throw Error("{} has the shape {}; an image needs a height and a width, with or without channels", name,
                array.shape);
  }
}

// The axes that were given, or else those remembered if they fit, or else the guess.
io::Array with_axes(const io::Array& array, const std::string& name, const ReadOptions& options,
                    const std::string& guess) {
  if (const std::string& given = options.given.axes; !given.empty()) {
    if (std::ssize(given) != array.rank())
      throw Error("{} has the shape {}, which axes={} does not fit", name, array.shape, given);
    return arranged(array, given);
  }
  if (const std::string& remembered = options.remembered.axes; std::ssize(remembered) == array.rank()) {
    if (io::Array images = arranged(array, remembered); images.shape[3] == options.model_channels) return images;
  }
  if (guess.empty())
    throw Error("{} has the shape {}, which does not tell where the channels are; pass --set axes=nhwc or axes=nchw",
                name, array.shape);
  return arranged(array, guess);
}

}  // namespace

bool names_signals(const ReadOptions& options) {
  const std::string& axes = options.given.axes;
  return axes.find('l') != std::string::npos || (axes.empty() && options.expects == Expected::kSignals);
}

io::Array as_images(const io::Array& array, const std::string& name, const ReadOptions& options,
                    const AxisHints& hints) {
  if (!hints.signal_axes.empty()) return as_signals(array, name, options, hints.signal_axes);
  const bool count_last =
      array.rank() == 2 && hints.count && array.shape[0] != hints.count && array.shape[1] == hints.count;
  if (names_signals(options))
    return as_signals(array, name, options, options.given.axes.empty() && count_last ? "ln" : options.given.axes);
  require_numbers(array, name, 4);
  // Without labels two axes are one image, unless a row is just as long as a training image.
  const bool in_rows = hints.count || options.given.axes.find('n') != std::string::npos ||
                       (options.given.axes.empty() && array.shape[1] == options.remembered.image_values);
  if (array.rank() == 2 && in_rows) {
    const io::Array rows = count_last ? array.permuted({1, 0}) : array;
    return options.expects == Expected::kEither && are_plainly_signals(rows) ? arranged(rows, "nl")
                                                                             : unflattened(rows, name, options, hints);
  }
  return with_axes(array, name, options, guess_axes(array.shape, options, hints));
}

io::Array as_one_image(const io::Array& array, const std::string& name, const ReadOptions& options) {
  ReadOptions of_one = options;
  for (LayoutHints* reading : {&of_one.given, &of_one.remembered}) reading->axes = without(reading->axes, 'n');
  if (names_signals(options) || (array.rank() == 1 && options.expects != Expected::kImages)) {
    const io::Array signals = as_signals(array, name, of_one, array.rank() == 1 ? "l" : of_one.given.axes);
    if (signals.shape[0] > 1) throw Error("{} has the shape {}, which is that of several signals", name, array.shape);
    return signals.row(0);
  }
  require_numbers(array, name, 3);
  const std::vector<int64_t>& shape = array.shape;
  return with_axes(array, name, of_one,
                   array.rank() == 2 ? "hw" : channel_order(shape[0], shape[1], shape[2], options.model_channels))
      .row(0);
}

}  // namespace flashcaps::data
