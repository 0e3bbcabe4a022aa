/* Feeds standard input to the firmware's core, and prints the number of steps in which a wheel turned. */
#include <stdio.h>

#include "host.c"

enum { CHUNK_BYTES = 16, STEP_US = 3000 };

int main(void) {
    Emulator *emulator = emulator_create("elisa3", NULL, 0, 0);
    emulator_reset(emulator);
    emulator->writes_until_failure = -1;
    emulator->battery_mv = 4000;
    for (int index = 0; index < MAX_CHANNELS; index++) emulator->channels[index] = (int16_t)(index * 4300);
    int moving_step_count = 0;
    while ((emulator->input_length = (int32_t)fread(emulator->input, 1, CHUNK_BYTES, stdin))) {
        emulator_advance(emulator, STEP_US);
        emulator->output_length = 0;
        if (emulator->wheels[0] != 0) moving_step_count++;
    }
    emulator_destroy(emulator);
    printf("%d", moving_step_count);
}
