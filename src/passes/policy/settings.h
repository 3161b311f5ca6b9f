// What the user asked for in each part of a model.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "passes/records/layer_kind.h"

namespace jitquant::passes {

// Where the scales of activations come from. Auto picks for each layer.
enum class Activations : uint8_t { Auto, Static, Dynamic };

// The CPUs on which a layer may give up some accuracy for speed. Host is the one that converts it.
enum class TuneFor : uint8_t { Host, None, Avx2, Avx512Vnni };

// A qconfig, as plain data.
struct Settings {
  bool isFp16 = false;
  Activations activations = Activations::Auto;
  int64_t weightBits = 8;
  int64_t embeddingBits = 8;
  bool embeddingsOnly = false;
  bool allowsWinograd = false;
  bool quantizesBackward = false;
  // No layer stays in float for its size or its speed.
  bool everyLayer = false;
  // The qconfig says all there is to choose, as those of torch do.
  bool asWritten = false;
  // The caller's numbers for the kinds of observer that the user gave. 0 stands for jitquant's own.
  int64_t activationObserver = 0;
  int64_t weightObserver = 0;
  TuneFor tuneFor = TuneFor::Host;

  auto operator<=>(const Settings&) const = default;

  bool needsCalibration() const { return !isFp16 && activations != Activations::Dynamic && !embeddingsOnly; }

  // Whether a static scale is only a first guess, which gives way for a sample that it does not fit.
  bool fitsScales() const {
    return needsCalibration() && activations == Activations::Auto && activationObserver == 0;
  }

  // Whether a layer may stay out of int8 because it would be unsafe there, or would gain nothing.
  bool leavesChoice() const {
    return !asWritten && !isFp16 && activations != Activations::Static && activationObserver == 0 &&
           weightObserver == 0;
  }

  // What is left of these settings for one kind of layer. Tables and recurrent layers are never static.
  Settings forKind(LayerKind kind) const;

  // Each field by name, as a prepared model saves it. A missing field takes its default.
  using Fields = std::map<std::string, int64_t>;
  Fields fields() const;
  static Settings fromFields(const Fields& fields);
};

// Settings by module path. "" is the whole model, and a longer path overrides a shorter one.
class SettingsMap {
 public:
  // An empty entry leaves its module in float.
  using ByPath = std::map<std::string, std::optional<Settings>>;

  explicit SettingsMap(ByPath byPath) : byPath_(std::move(byPath)) {}

  std::optional<Settings> at(std::string path) const;

  // False where the ops around the layers must stay exactly as they are.
  bool quantizesOpsAt(const std::string& path) const;

 private:
  ByPath byPath_;
};

}  // namespace jitquant::passes
