/* The interface between avr.c and the source file of each board. */
#ifndef MESSOR_AVR_H
#define MESSOR_AVR_H

#include <avr/io.h>

#include "core.h"

/* Initialises the pins, the motors' timers and the board's fields of `robot`. */
void board_setup(Robot *robot);
/* Samples the next sensor into `robot`. It is called about once per millisecond. */
void board_poll_sensors(Robot *robot, uint16_t now_ms);

/* Returns a 10-bit conversion of `channel`, relative to AVCC. It blocks for the conversion. */
uint16_t read_adc_channel(uint8_t channel);

/* Returns the light that an emitter pulse adds. Light on a phototransistor lowers its count. */
static inline uint16_t compute_reflection(uint16_t dark_count, uint16_t lit_count) {
    return dark_count > lit_count ? dark_count - lit_count : 0;
}

/* Returns the magnitude of `command`, limited to `max_duty`. */
static inline uint16_t to_pwm_duty(int16_t command, uint16_t max_duty) {
    uint16_t magnitude = command < 0 ? -(uint16_t)command : (uint16_t)command;
    return magnitude > max_duty ? max_duty : magnitude;
}

#endif
