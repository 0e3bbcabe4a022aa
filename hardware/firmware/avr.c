/* The clock, serial port, ADC and EEPROM of an ATmega, and the main loop. */
#include "avr.h"

#include <avr/eeprom.h>
#include <avr/interrupt.h>
#include <avr/sleep.h>
#include <avr/wdt.h>
#include <util/atomic.h>

#define BAUD 57600
#define RING_BUFFER_BYTES 128
#ifndef USART_RX_vect
#define USART_RX_vect USART0_RX_vect
#define USART_UDRE_vect USART0_UDRE_vect
#endif

typedef struct {
    uint8_t bytes[RING_BUFFER_BYTES];
    uint8_t head; /* the index of the next write */
    uint8_t tail; /* the index of the next read; equal to `head` when the buffer is empty */
} RingBuffer;

static Robot robot;
static volatile RingBuffer rx_buffer, tx_buffer;
static volatile uint16_t clock_ms;

/* Appends `byte`. Returns false if the buffer is full. */
static bool push_byte(volatile RingBuffer *ring, uint8_t byte) {
    uint8_t next_head = (ring->head + 1) % RING_BUFFER_BYTES;
    if (next_head == ring->tail) return false;
    ring->bytes[ring->head] = byte;
    ring->head = next_head;
    return true;
}

/* Removes and returns the oldest byte. The buffer must not be empty. */
static uint8_t pop_byte(volatile RingBuffer *ring) {
    uint8_t byte = ring->bytes[ring->tail];
    ring->tail = (ring->tail + 1) % RING_BUFFER_BYTES;
    return byte;
}

ISR(TIMER0_COMPA_vect) { clock_ms++; }

ISR(USART_RX_vect) { push_byte(&rx_buffer, UDR0); }

ISR(USART_UDRE_vect) {
    if (tx_buffer.head == tx_buffer.tail)
        UCSR0B &= ~_BV(UDRIE0);
    else
        UDR0 = pop_byte(&tx_buffer);
}

void board_send_byte(Robot *unused, uint8_t byte) {
    while (!push_byte(&tx_buffer, byte)) continue;
    UCSR0B |= _BV(UDRIE0);
}

uint8_t board_read_eeprom(Robot *unused, uint16_t address) { return eeprom_read_byte((const uint8_t *)address); }

void board_write_eeprom(Robot *unused, uint16_t address, uint8_t byte) {
    wdt_reset(); /* a request may write many bytes, at 3.4 ms each */
    eeprom_update_byte((uint8_t *)address, byte);
}

uint16_t read_adc_channel(uint8_t channel) {
#ifdef MUX5
    ADCSRB = channel & 8 ? _BV(MUX5) : 0;
#endif
    ADMUX = _BV(REFS0) | (channel & 7);
    ADCSRA = _BV(ADEN) | _BV(ADSC) | (F_CPU > 8000000 ? 7 : 6); /* 125 kHz */
    loop_until_bit_is_clear(ADCSRA, ADSC);
    return ADC;
}

/* The main loop has hung. Restart without a reset: after a watchdog reset the watchdog stays enabled, and the
 * bootloaders of the Elisa-3 and of old Nanos, which never disable it, would be reset until the power is cut. */
ISR(WDT_vect) {
    board_set_wheels(&robot, 0, 0);
    __asm__ volatile("jmp 0");
}

int main(void) {
    MCUSR = 0;
    wdt_enable(WDTO_250MS);
    WDTCSR |= _BV(WDIE); /* If the interrupt cannot run, the reset that follows releases the motors' pins. */
    robot.eeprom_bytes = E2END + 1;
    board_setup(&robot);
    /* Timer 0 interrupts every millisecond. */
    TCCR0A = _BV(WGM01);
    TCCR0B = _BV(CS01) | _BV(CS00);
    OCR0A = F_CPU / 64 / 1000 - 1;
    TIMSK0 = _BV(OCIE0A);
    /* The USART runs in double-speed mode, with the divisor rounded to the nearest. */
    UCSR0A = _BV(U2X0);
    UBRR0 = (F_CPU + 4L * BAUD) / (8L * BAUD) - 1;
    UCSR0B = _BV(RXEN0) | _BV(TXEN0) | _BV(RXCIE0);
    robot_boot(&robot);
    sei();
    for (;;) {
        uint16_t now_ms;
        ATOMIC_BLOCK(ATOMIC_FORCEON) now_ms = clock_ms;
        wdt_reset();
        if (now_ms != robot.now_ms) {
            board_poll_sensors(&robot, now_ms);
            robot_tick(&robot, now_ms);
        }
        /* One byte per iteration, so that continuous input cannot delay the command timeout. */
        if (rx_buffer.head != rx_buffer.tail)
            robot_receive_byte(&robot, pop_byte(&rx_buffer));
        else
            sleep_mode();
    }
}
