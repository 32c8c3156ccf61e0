// A signal is a picture of one row, [1,length,channels]. A model takes a window of one length: a shorter recording is
// filled out with zeros, and a longer one is cut into several.
#pragma once

#include "data/catalog.h"

namespace flashcaps::data {

inline constexpr int64_t kShortestWindow = 8;

struct SignalFormat {
  int64_t window = 0;  // 0 if the data may choose.
  int64_t rate = 0;    // Values a second; 0 if nothing says.
};

// What the options ask for: the geometry's width, if it is that of signals, and the rate that a model remembers.
SignalFormat asked_format(const Geometry& geometry, const ReadOptions& options);

// Whether to read it as signals. Throws if it holds images, and the model takes signals.
bool holds_signals(const ImageSource& source, const ReadOptions& options);

// The windows of its recordings, in their order. If a recording has several, each is called "NAME[first:end]".
ImageSource windows_of(const ImageSource& recordings, const SignalFormat& format);

// "a.wav" for "a.wav[0:2048]"; and whether a name is that of a later window than a recording's first.
std::string recording_of(const std::string& window);
bool continues_a_recording(const std::string& window);

// Replaces each recording by its windows, which share a group. Returns the format, complete.
SignalFormat cut_into_windows(Catalog& catalog, SignalFormat format);

}  // namespace flashcaps::data
