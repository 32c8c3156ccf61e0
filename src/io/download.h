#pragma once

#include <functional>
#include <map>
#include <optional>

#include "io/files.h"

namespace flashcaps::io {

// The server has answered that it has no such file.
class NotOnServer : public SystemError {
 public:
  using SystemError::SystemError;
};

struct Request {
  std::string url;
  std::string advice;         // Ends the message if the download fails.
  std::string token;          // Sent to the first host only.
  long stall_seconds = 30;    // So long without a byte is a failure.
  std::string access_advice;  // Comes before `advice` if the server refuses this client, or limits its requests.
};

// By lower-case name. Over a chain of redirects, the first value counts.
using Headers = std::map<std::string, std::string>;

// By a HEAD request; none if it fails.
Headers ask_headers(const Request& request);

// Fetches into `partial` until `accept` finds no fault with it and moves it away. It returns the fault, if there is
// one. Failures that may pass are tried again. A transfer that breaks stays at `partial`, and goes on from there, also
// in a later call.
void download(const Request& request, const Path& partial,
              const std::function<std::optional<std::string>(const Headers&)>& accept);

struct Download {
  std::vector<std::string> urls;  // Tried in turn.
  std::string md5;
  bool md5_of_contents = false;  // Without the compression, so that any copy of the same data passes.
};

// Fetches a file unless it is there. It appears only whole and verified.
void download_once(const Download& file, const Path& to);

}  // namespace flashcaps::io
