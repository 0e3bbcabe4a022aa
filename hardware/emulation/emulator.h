/* The interface of every compiled emulator. emulators.py mirrors the struct. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BUFFER_BYTES 16384

typedef struct {
    int16_t channels[16], wheels[2];
    int32_t battery_mv, button;
    int32_t writes_until_failure; /* EEPROM writes until the power fails, or negative */
    int32_t halted, input_length, output_length, storage_length, flash_length;
    uint8_t *storage, *flash;
    uint8_t input[BUFFER_BYTES], output[BUFFER_BYTES];
} Emulator;

/* Allocates an emulator of `board`. For an AVR, `image` is the flash, and execution starts at `entry_address`. */
Emulator *emulator_create(const char *board, const uint8_t *image, int32_t length, int32_t entry_address);
/* Power-cycles the robot. `storage` and `flash` are retained. */
void emulator_reset(Emulator *emulator);
/* Runs the robot for `microseconds`. It consumes `input`, appends to `output`, and updates `wheels`. */
void emulator_advance(Emulator *emulator, int32_t microseconds);
void emulator_destroy(Emulator *emulator);

/* Appends `byte` to the output, unless the robot has halted or the buffer is full. */
static inline void emit_byte(Emulator *emulator, uint8_t byte) {
    if (!emulator->halted && emulator->output_length < BUFFER_BYTES)
        emulator->output[emulator->output_length++] = byte;
}

/* Removes the first `count` bytes of the input. */
static inline void consume_input(Emulator *emulator, int32_t count) {
    emulator->input_length -= count;
    memmove(emulator->input, emulator->input + count, (size_t)emulator->input_length);
}

/* Counts an EEPROM write of `byte`, and returns the value to store. It is corrupt if the power fails in this write. */
static inline uint8_t apply_power_failure(Emulator *emulator, uint8_t byte) {
    if (emulator->writes_until_failure < 0 || emulator->writes_until_failure--) return byte;
    emulator->halted = 1;
    return byte ^ 0x5A;
}
